# @package _global_
# Fewer broadcasts save time, and add lag.
hydra:
  sweeper:
    params:
      pipeline.broadcast_interval: 1,4,16
      seed: range(4)
