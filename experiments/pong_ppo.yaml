# @package _global_
# Pong to 18, on a laptop. Needs the atari extra. It departs from the standard protocol, which is that of env=atari:
# frames are 42x42 and not 84x84, and actions are not sticky. So its returns do not compare with published ones.
defaults:
  - override /algo: ppo
  - override /collection: ray_sync
  - override /env: atari
  - override /model: grid_cnn
  - _self_

total_steps: 1_500_000
algo:
  lr: [[0, 1e-3], ["${total_steps}", 4e-4]]
  gamma: 0.98
  epochs: 2
  standardize_advantages: false  # they would drown the critic's gradient, which is what first finds the ball
  value_coeff: 1.0
  entropy_coeff: [[0, 0.003], [1_200_000, 0.0005]]
  adam_eps: 1e-6
collection:
  num_envs: 32
  rollout_length: 32
  workers: 2
env:
  kwargs: {img_height: 42, img_width: 42, repeat_action_probability: 0.0}
model:
  hidden: [256]
  clip_rewards: true
  standardize_pixels: true  # or the ball is lost against the background for a long time
engine:
  precision: auto
  threads: 2  # the workers rest while it learns
eval:
  episodes: 10
