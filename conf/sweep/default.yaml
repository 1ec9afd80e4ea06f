# @package _global_
# Does sending the weights less often hurt learning?
hydra:
  sweeper:
    params:
      pipeline.broadcast_interval: 1,16
      seed: range(6)

sweep:
  metric: auc  # every run ends at the top score, so ask how soon it got there
