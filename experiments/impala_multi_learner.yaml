# @package _global_
# IMPALA with several learners (Espeholt et al. 2018), each with Ray workers of its own.
defaults:
  - override /algo: impala
  - override /learners: allreduce
  - _self_

total_steps: 1_000_000
algo:
  settings: basic
collection:
  num_envs: 32
