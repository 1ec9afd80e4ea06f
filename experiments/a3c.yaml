# @package _global_
# A3C (Mnih et al. 2016): each learner collects, and its gradient is applied as it comes.
# On the learner's own fresh data, IMPALA's loss is the n-step actor-critic loss.
defaults:
  - override /algo: impala
  - override /collection: local_sync
  - override /pipeline: direct
  - override /learners: ps_async
  - _self_

total_steps: 600_000
algo:
  settings: basic
