# @package _global_
# Two agents each know where the other should go, and must say so. Needs the pettingzoo extra.
defaults:
  - override /algo: ppo
  - _self_

total_steps: 150_000
env:
  factory: "mpe2.simple_reference_v3:parallel_env"
  kwargs: {local_ratio: 0.0}  # one reward for both
model:
  central_critic: true
algo:
  gamma: 0.9
  entropy_coeff: 0.01
collection:
  num_envs: 16
  rollout_length: 52
eval:
  episodes: 100
