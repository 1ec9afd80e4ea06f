# @package _global_
# MountainCar from a few recorded episodes and its own. Set pipeline.demonstrations. Needs the minari extra.
defaults:
  - override /algo: dqn
  - _self_

total_steps: 50_000
env:
  id: MountainCar-v0
eval:
  episodes: 100
