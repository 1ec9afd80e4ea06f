# @package _global_
# Population-based training. Add other keys of algo to change those as it trains too.
hydra:
  sweeper:
    params:
      algo.lr: tag(log, interval(1e-4, 1e-2))

sweep:
  population: 8
