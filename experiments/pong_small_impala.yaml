# @package _global_
# Pong to 18, on a laptop. Needs the atari extra. It departs from the standard protocol, which is that of env=atari:
# frames are 42x42 and not 84x84, and actions are not sticky. So its returns do not compare with published ones.
defaults:
  - override /algo: impala
  - override /env: atari
  - override /model: grid_cnn
  - _self_

total_steps: 3_000_000
algo:
  lr: [[0, 1e-3], ["${total_steps}", 1e-4]]
  gamma: 0.98
  entropy_coeff: [[0, 0.004], [1_500_000, 0.001]]
collection:
  num_envs: 32
  rollout_length: 32
  workers: 2
env:
  kwargs: {img_height: 42, img_width: 42, repeat_action_probability: 0.0}
model:
  hidden: [256]
  clip_rewards: true
engine:
  precision: auto
eval:
  episodes: 10
