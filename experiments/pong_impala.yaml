# @package _global_
# Pong with the Nature CNN. Needs the atari extra. These are usual settings, not tuned ones.
defaults:
  - override /algo: impala
  - override /env: atari
  - _self_

total_steps: 10_000_000
algo:
  settings: basic
  lr: [[0, 6e-4], ["${total_steps}", 0]]
  entropy_coeff: 0.01
  max_grad_norm: 40
collection:
  num_envs: 16
  rollout_length: 20
model:
  clip_rewards: true
eval:
  episodes: 4
