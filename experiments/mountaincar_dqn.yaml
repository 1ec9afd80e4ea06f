# @package _global_
# MountainCar to -115 or better, with DQN's defaults.
defaults:
  - override /algo: dqn
  - _self_

total_steps: 199_000
env:
  id: MountainCar-v0
eval:
  episodes: 100
