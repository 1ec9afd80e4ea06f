# @package _global_
# Hopper to 1,400 or better. Needs the mujoco extra.
defaults:
  - override /algo: td3
  - override /env: mujoco
  - _self_

total_steps: 149_000
