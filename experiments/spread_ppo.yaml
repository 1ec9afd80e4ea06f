# @package _global_
# Three agents share one policy, and learn to cover three landmarks. Needs the pettingzoo extra.
defaults:
  - override /algo: ppo
  - _self_

total_steps: 100_000
env:
  factory: "mpe2.simple_spread_v4:parallel_env"
algo:
  gamma: 0.9
  entropy_coeff: 0.01
collection:
  num_envs: 16
  rollout_length: 52
eval:
  episodes: 100
