# @package _global_
# MinAtar's Breakout to about 20, with the defaults for images. Needs the minatar extra.
defaults:
  - override /algo: appo
  - override /env: minatar
  - _self_

total_steps: 2_900_000
collection:
  fixed_lag: 1
engine:
  precision: auto
eval:
  episodes: 100
