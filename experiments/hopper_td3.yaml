# @package _global_
# Hopper. The target is 1,400, which only some seeds reach; docs/results.md has their returns. Needs the mujoco extra.
defaults:
  - override /algo: td3
  - override /env: mujoco
  - _self_

total_steps: 149_000
algo:
  lr: 3e-4
  critic_lr_factor: 3.0
  n_step: 3
  updates_per_step: 0.5
  random_steps: 5000
  noise: 0.2
model:
  layer_norm: true
