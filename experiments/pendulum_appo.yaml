# @package _global_
# Pendulum-v1 to -200 or better, with APPO's defaults at a fixed lag.
defaults:
  - override /algo: appo
  - override /env: pendulum
  - _self_

total_steps: 800_000
collection:
  fixed_lag: 1
eval:
  episodes: 100
