# @package _global_
# MinAtar's Breakout to about 20, with the defaults for images. Needs the minatar extra.
defaults:
  - override /algo: ppo
  - override /env: minatar
  - _self_

total_steps: 2_900_000
engine:
  precision: auto
eval:
  episodes: 100
