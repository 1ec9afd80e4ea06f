# @package _global_
# CartPole without its velocities, to 400 or better.
defaults:
  - override /algo: impala
  - override /env: stateless_cartpole
  - override /model: lstm
  - _self_

total_steps: 1_500_000
algo:
  settings: basic
  lr: [[0, 3e-3], ["${total_steps}", 0]]
  lam: 0.95
  adam_eps: 1e-5
collection:
  fixed_lag: 1
model:
  hidden: [64]
  shared: true
