# @package _global_
# Optuna's TPE over the step size, the discount and the entropy bonus.
hydra:
  sweeper:
    params:
      algo.lr: tag(log, interval(1e-4, 1e-2))
      algo.gamma: 0.95,0.98,0.99,0.995
      algo.entropy_coeff: tag(log, interval(1e-5, 3e-2))

sweep:
  trials: 20
  prune_after: 0.3
  finalists: 3
