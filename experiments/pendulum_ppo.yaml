# @package _global_
# Pendulum-v1 to -200 or better.
defaults:
  - override /algo: ppo
  - override /env: pendulum
  - _self_

total_steps: 290_000
algo:
  settings: basic
  gamma: 0.95
  epochs: 6
  minibatch_size: 400
collection:
  num_envs: 16
  rollout_length: 200
eval:
  episodes: 100
