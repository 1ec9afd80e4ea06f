# @package _global_
# Acrobot-v1 to -85 or better.
defaults:
  - override /algo: impala
  - override /env: acrobot
  - _self_

total_steps: 800_000
algo:
  settings: basic
  minibatch_size: 256
  lam: 0.95
collection:
  fixed_lag: 1
  rollout_length: 16
eval:
  episodes: 100
