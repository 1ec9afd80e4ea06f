# @package _global_
# Ape-X (Horgan et al. 2018) on MinAtar's Breakout, to 12 or better. Needs the minatar extra.
defaults:
  - override /algo: dqn
  - override /collection: ray_async
  - override /env: minatar
  - override /model: mlp
  - _self_

total_steps: 1_990_000
algo:
  n_step: 3
  epsilon: 0.4
  epsilon_spread: 7  # env i of N explores at 0.4 ** (1 + 7 i / (N - 1))
  minibatch_size: 256
  updates_per_step: 0.01
  target_period: 100
  target_rate: 1.0
  huber_delta: 1.0
collection:
  num_envs: 64
  workers: 2
pipeline:
  prioritized: true
  beta: 0.4
  warmup: 10_000
model:
  normalize_observations: false
eval:
  episodes: 100
