# @package _global_
# Pendulum without its velocity, to -200 or better.
defaults:
  - override /algo: sac
  - override /env: stateless_pendulum
  - override /model: gru
  - _self_

total_steps: 30_000
algo:
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  gamma: 0.99
  n_step: 1
  updates_per_step: 0.5
  minibatch_size: 128
  target_rate: 0.005
  target_entropy: -1.0
  pessimism: 1.0
  endless_pessimism: 1.0
  policy_delay: 1
  critic_lr_factor: 1.0
  temperature_lr: 1e-3
eval:
  episodes: 100
