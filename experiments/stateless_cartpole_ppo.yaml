# @package _global_
# CartPole without its velocities, to 400 or better.
defaults:
  - override /algo: ppo
  - override /env: stateless_cartpole
  - override /model: lstm
  - _self_

total_steps: 400_000
algo:
  minibatch_size: 1024
model:
  hidden: [64]
  shared: true
