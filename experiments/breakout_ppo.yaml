# @package _global_
# MinAtar's Breakout, with the defaults for images. The target is 30 or better; docs/results.md has what it reaches.
# Needs the minatar extra.
defaults:
  - override /algo: ppo
  - override /env: minatar
  - _self_

total_steps: 2_900_000
eval:
  episodes: 100
