# @package _global_
# Acrobot-v1 to -85 or better.
defaults:
  - override /algo: appo
  - override /env: acrobot
  - _self_

total_steps: 800_000
algo:
  settings: basic
  lam: 0.9
collection:
  fixed_lag: 1
  rollout_length: 16
eval:
  episodes: 100
