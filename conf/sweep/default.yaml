# @package _global_
# Does sending the weights less often hurt learning?
hydra:
  sweeper:
    params:
      pipeline.broadcast_interval: 1,4
      seed: 0,1,2
