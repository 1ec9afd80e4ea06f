# @package _global_
# The best of 2 trials by final return.
defaults:
  - override /algo: "impala"
  - override /pipeline: "direct"
  - override /collection: "local_sync"
  - _self_

total_steps: 320
device: cpu
eval:
  episodes: 3
  max_steps: 64
checkpoint:
  keep: 1
model:
  hidden: [8]
collection:
  num_envs: 4
  rollout_length: 8
algo:
  gamma: 0.761
