# @package _global_
# Hindsight replay flips 15 bits to any goal. Launch it in examples/, where the env is.
defaults:
  - override /algo: dqn
  - _self_

total_steps: 60_000
env:
  id: bit_flipping:BitFlipping
pipeline:
  hindsight: 4
eval:
  episodes: 100
