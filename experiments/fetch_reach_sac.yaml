# @package _global_
# Hindsight replay solves FetchReach. Needs the robotics extra.
defaults:
  - override /algo: sac
  - _self_

total_steps: 20_000
env:
  id: FetchReach-v4
pipeline:
  hindsight: 4
eval:
  episodes: 100
