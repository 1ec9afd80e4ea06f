# @package _global_
# MinAtar's Space Invaders to 100 or better. Needs the minatar extra. An MLP learns it, at a third of a CNN's cost.
defaults:
  - override /algo: ppo
  - override /env: minatar
  - override /model: mlp
  - _self_

total_steps: 4_900_000
env:
  id: MinAtar/SpaceInvaders-v1
algo:
  lr: [[0, 1.5e-3], ["${total_steps}", 0]]
  entropy_coeff: 0.01
  epochs: 3
model:
  hidden: [128, 128]
  activation: relu
  shared: true
  normalize_observations: false
collection:
  rollout_length: 64
eval:
  episodes: 100
