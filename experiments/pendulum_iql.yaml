# @package _global_
# Pendulum from recorded episodes, half of which may be random. Set collection.dataset. Needs the minari extra.
defaults:
  - override /algo: iql
  - override /env: pendulum
  - _self_

total_steps: 500_000
eval:
  episodes: 100
