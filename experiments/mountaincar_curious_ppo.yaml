# @package _global_
# MountainCar, whose flag curiosity finds sooner.
defaults:
  - override /algo: ppo
  - _self_

total_steps: 500_000
algo:
  curiosity: [[0, 1], ["${total_steps}", 0]]
env:
  id: MountainCar-v0
eval:
  episodes: 100
