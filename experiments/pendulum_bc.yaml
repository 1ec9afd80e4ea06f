# @package _global_
# Pendulum from recorded episodes. Set collection.dataset. Needs the minari extra.
defaults:
  - override /algo: bc
  - override /env: pendulum
  - _self_

total_steps: 500_000
eval:
  episodes: 100
