# @package _global_
# Longer queues smooth the flow, and add lag. Needs a pipeline with threads.
hydra:
  sweeper:
    params:
      pipeline.learner_queue_size: 1,4,16
      seed: range(4)
