# @package _global_
# MiniGrid's DoorKey-5x5 to 0.95 or better. Needs the minigrid extra.
defaults:
  - override /algo: ppo
  - override /env: minigrid
  - override /model: mlp
  - _self_

total_steps: 100_000
algo:
  settings: basic
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  entropy_coeff: 0.01
  minibatch_size: 256
collection:
  num_envs: 16
  rollout_length: 64
model:
  normalize_observations: false
  normalize_rewards: false
