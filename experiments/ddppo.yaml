# @package _global_
# DD-PPO (Wijmans et al. 2020): each learner collects, gradients are all-reduced, stragglers are preempted.
defaults:
  - override /algo: ppo
  - override /learners: allreduce
  - _self_

total_steps: 300_000
collection:
  num_envs: 32
  preempt_fraction: 0.5  # with two learners, the usual 0.6 would wait for both
