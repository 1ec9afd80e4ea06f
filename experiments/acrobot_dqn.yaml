# @package _global_
# Acrobot to -85 or better.
defaults:
  - override /algo: dqn
  - override /env: acrobot
  - _self_

total_steps: 149_000
eval:
  episodes: 100
