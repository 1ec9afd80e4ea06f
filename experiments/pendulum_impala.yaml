# @package _global_
# Pendulum-v1 to -200 or better, with IMPALA's defaults at a fixed lag.
defaults:
  - override /algo: impala
  - override /env: pendulum
  - _self_

total_steps: 1_500_000
collection:
  fixed_lag: 1
eval:
  episodes: 100
