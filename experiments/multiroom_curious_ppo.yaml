# @package _global_
# Curiosity finds the way through a MiniGrid maze of six rooms, which PPO alone does not. Needs the minigrid extra.
defaults:
  - override /algo: ppo
  - override /env: minigrid
  - override /model: mlp
  - _self_

total_steps: 900_000
algo:
  curiosity: 1
env:
  id: MiniGrid-MultiRoom-N4-S5-v0
eval:
  episodes: 100
