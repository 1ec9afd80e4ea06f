# @package _global_
# Hopper to 1,400 or better, with TD3's defaults. Needs the mujoco extra.
defaults:
  - override /algo: td3
  - override /env: mujoco
  - _self_

total_steps: 100_000
