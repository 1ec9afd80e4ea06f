# @package _global_
# Hopper to 2,500 or better. Needs the mujoco extra.
defaults:
  - override /algo: sac
  - override /env: mujoco
  - _self_

total_steps: 100_000
