# @package _global_
# CartPole-v1 to 500.
defaults:
  - override /algo: impala
  - override /env: cartpole
  - _self_

total_steps: 600_000
algo:
  settings: basic
collection:
  fixed_lag: 1
