# @package _global_
# CartPole-v1 to 500.
defaults:
  - override /algo: appo
  - override /env: cartpole
  - _self_

total_steps: 400_000
algo:
  settings: basic
collection:
  fixed_lag: 1
