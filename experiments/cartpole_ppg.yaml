# @package _global_
# CartPole-v1 to 500.
defaults:
  - override /algo: ppg
  - override /env: cartpole
  - _self_

total_steps: 200_000
algo:
  settings: basic
