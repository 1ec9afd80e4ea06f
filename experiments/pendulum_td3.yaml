# @package _global_
# Pendulum to -170 or better.
defaults:
  - override /algo: td3
  - override /env: pendulum
  - _self_

total_steps: 19_900
eval:
  episodes: 100
