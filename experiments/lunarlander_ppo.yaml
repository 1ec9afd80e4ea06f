# @package _global_
# LunarLander-v3 to 240 or better. Needs the box2d extra.
defaults:
  - override /algo: ppo
  - override /env: box2d
  - _self_

total_steps: 1_500_000
algo:
  gamma: 0.999
  lam: 0.98
  entropy_coeff: 0.01
collection:
  num_envs: 16
  rollout_length: 256
