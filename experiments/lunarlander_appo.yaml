# @package _global_
# LunarLander-v3 to 240 or better. Needs the box2d extra.
defaults:
  - override /algo: appo
  - override /env: box2d
  - _self_

total_steps: 1_900_000
algo:
  settings: basic
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  gamma: 0.999
  lam: 0.98
  standardize_advantages: true
  entropy_coeff: 0.01
  adam_eps: 1e-5
collection:
  fixed_lag: 1
  num_envs: 16
  rollout_length: 64
pipeline:
  uses: 4
