# @package _global_
# The best of 2 trials, with a return of 14.7.
defaults:
  - override /algo: "ppo"
  - override /collection: "local_sync"
  - override /pipeline: "direct"
  - override /learners: "single"
  - override /env: "cartpole"
  - override /model: "auto"
  - override /engine: "native"
  - _self_

total_steps: 320
device: cpu
trace: false
stop:
  return_mean: null
  seconds: null
eval:
  episodes: 3
  every_steps: null
  max_steps: 64
  off_policy_episodes: 0
checkpoint:
  every_steps: null
  every_seconds: 60
  keep: 1
policies:
  mapping: {}
  train: null
  load: {}
  algo: {}
  events: []
env:
  id: CartPole-v1
  factory: null
  kwargs: {}
  wrappers: []
  vectorization: auto
model:
  encoder: auto
  hidden: [8]
  activation: null
  shared: null
  memory: none
  memory_size: 64
  log_std: 0.0
  normalize_observations: true
  normalize_rewards: true
  clip_rewards: false
collection:
  num_envs: 8
  rollout_length: 8
  workers: 1
  max_restarts: 3
  name: local_sync
  preempt_fraction: null
  device: cpu
pipeline:
  name: direct
  batch_size: null
  broadcast_interval: 1
  max_lag: null
  stages: []
learners:
  name: single
  count: 1
engine:
  name: native
  threads: null
  precision: fp32
  compile: false
algo:
  lr: 0.0001194
  gamma: 0.99
  lam: 0.95
  entropy_coeff: 4.444e-05
  value_coeff: 0.5
  standardize_advantages: true
  max_grad_norm: 0.5
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_eps: 1.0e-05
  clip: 0.2
  epochs: 4
  minibatch_size: 512
  value_clip: null
  kl_stop: null
  name: ppo
