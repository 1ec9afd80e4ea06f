# @package _global_
# More keys: _off_policy.yaml.
defaults:
  - _off_policy
  - _self_
  - override /collection: dataset
  - override /pipeline: transitions

algo:
  name: iql
  updates_per_step: 0.015625
  target_rate: 0.02
  max_grad_norm: null
  expectile: 0.8   # of the actions' values, which a state's value is fitted to; 0.5 is their mean, and 1 their greatest
  beta: 2.0        # an action's weight is exp(beta * its advantage, in deviations); 0 is cloning
  max_weight: 100  # cap on that weight
  defaults_for:
    live_env:
      updates_per_step: 0.25
