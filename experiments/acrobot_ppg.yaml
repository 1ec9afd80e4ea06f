# @package _global_
# Acrobot-v1 to -85 or better.
defaults:
  - override /algo: ppg
  - override /env: acrobot
  - _self_

total_steps: 400_000
algo:
  settings: basic
eval:
  episodes: 100
