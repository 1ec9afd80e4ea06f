# @package _global_
# Hopper-v5 to 2,300 or better, with PPO's defaults. Needs the mujoco extra.
defaults:
  - override /algo: ppo
  - override /env: mujoco
  - _self_

total_steps: 900_000
