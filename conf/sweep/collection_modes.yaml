# @package _global_
# One algorithm under each collection mode.
hydra:
  sweeper:
    params:
      collection: local_sync,local_async,ray_sync,ray_async
      seed: range(4)
