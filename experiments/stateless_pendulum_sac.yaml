# @package _global_
# Pendulum without its velocity, to -200 or better.
defaults:
  - override /algo: sac
  - override /env: stateless_pendulum
  - override /model: gru
  - _self_

total_steps: 30_000
algo:
  updates_per_step: 0.5
eval:
  episodes: 100
