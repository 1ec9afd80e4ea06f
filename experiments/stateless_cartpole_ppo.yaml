# @package _global_
# CartPole without its velocities, to 400 or better.
defaults:
  - override /algo: ppo
  - override /env: stateless_cartpole
  - _self_

total_steps: 800_000
model:
  memory: auto
