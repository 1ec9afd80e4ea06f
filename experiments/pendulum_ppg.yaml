# @package _global_
# Pendulum-v1 to -200 or better.
defaults:
  - override /algo: ppg
  - override /env: pendulum
  - _self_

total_steps: 400_000
algo:
  settings: basic
  gamma: 0.95
  epochs: 4
  minibatch_size: 256
collection:
  num_envs: 32
eval:
  episodes: 100
