# @package _global_
# Pendulum-v1 to -200 or better.
defaults:
  - override /algo: ppg
  - override /env: pendulum
  - _self_

total_steps: 800_000
eval:
  episodes: 100
