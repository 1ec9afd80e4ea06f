# @package _global_
# CartPole to 495 or better.
defaults:
  - override /algo: dqn
  - _self_

total_steps: 99_000
