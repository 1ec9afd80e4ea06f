# @package _global_
# LunarLander-v3 to 240 or better. Needs the box2d extra.
defaults:
  - override /algo: appo
  - override /env: box2d
  - _self_

total_steps: 1_900_000
algo:
  lr: [[0, 2e-3], ["${total_steps}", 0]]
  gamma: 0.995
  lam: 0.95
  entropy_coeff: 0
  adam_eps: 1e-5
collection:
  fixed_lag: 1
  num_envs: 32
