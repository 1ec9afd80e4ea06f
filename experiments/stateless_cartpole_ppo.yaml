# @package _global_
# CartPole without its velocities, to 400 or better.
defaults:
  - override /algo: ppo
  - override /env: stateless_cartpole
  - override /model: lru
  - _self_

total_steps: 800_000
algo:
  gamma: 0.995  # the cart drifts off the track slowly, and its velocity is hidden
  entropy_coeff: 0
model:
  hidden: [64]
  shared: true
