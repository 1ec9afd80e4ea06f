# @package _global_
# Hopper-v5 to 2,300 or better. Needs the mujoco extra.
defaults:
  - override /algo: ppo
  - override /env: mujoco
  - _self_

total_steps: 900_000
algo:
  settings: basic
  lr: [[0, 6e-4], ["${total_steps}", 0]]
  epochs: 10
  minibatch_size: 256
collection:
  num_envs: 16
  rollout_length: 128
model:
  log_std: -0.5
