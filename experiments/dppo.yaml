# @package _global_
# DPPO (Heess et al. 2017): learners send their PPO gradients to one updater.
defaults:
  - override /algo: ppo
  - override /learners: ps_sync
  - _self_

total_steps: 300_000
collection:
  num_envs: 32
