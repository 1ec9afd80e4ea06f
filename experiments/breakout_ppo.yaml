# @package _global_
# MinAtar's Breakout. The target is 30 or better; docs/results.md has what it reaches, and why gamma is so high.
# Needs the minatar extra.
defaults:
  - override /algo: ppo
  - override /env: minatar
  - _self_

total_steps: 2_900_000
algo:
  gamma: 0.997
  lr: [[0, 1.2e-3], ["${total_steps}", 3e-4]]
  entropy_coeff: [[0, 0.03], ["${total_steps}", 0.007]]
collection:
  num_envs: 128
  rollout_length: 16
eval:
  episodes: 100
