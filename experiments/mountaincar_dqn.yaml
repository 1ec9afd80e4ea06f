# @package _global_
# MountainCar to -115 or better.
defaults:
  - override /algo: dqn
  - _self_

total_steps: 199_000
algo:
  n_step: 8  # so that its first values, which are too hopeful and so make it explore, fall quickly where it has been
  epsilon: 0.02
  dueling: false
  huber_delta: 1.0
model:
  hidden: [64, 64]
env:
  id: MountainCar-v0
eval:
  episodes: 100
