# @package _global_
# Pendulum-v1 to -200 or better.
defaults:
  - override /algo: impala
  - override /env: pendulum
  - _self_

total_steps: 1_950_000
algo:
  settings: basic
  lr: [[0, 2e-3], ["${total_steps}", 0]]
  gamma: 0.95
  lam: 0.9
  standardize_advantages: true
  entropy_coeff: 0.01
  adam_eps: 1e-5
collection:
  fixed_lag: 1
  rollout_length: 8
model:
  normalize_observations: false
eval:
  episodes: 100
