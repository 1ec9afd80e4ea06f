seed: 1
total_steps: 320
device: cpu
run_dir: sweep
name: null
trace: false
algo:
  name: impala
  lr: [[0, 0.001], [320, 0.0]]
  gamma: 0.8
  lam: 0.95
  entropy_coeff: 0.0005
  value_coeff: 0.5
  standardize_advantages: false
  max_grad_norm: 0.5
  adam_beta1: 0.5
  adam_beta2: 0.999
  adam_eps: 0.0002
  critic_lr_factor: 3.0
  rho_clip: 2.0
  c_clip: 2.0
  pg_rho_clip: 2.0
  epochs: 2
  minibatch_size: 256
collection:
  name: local_sync
  num_envs: 4
  rollout_length: 8
  workers: 1
  max_restarts: 3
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
env:
  id: CartPole-v1
  factory: null
  kwargs: {}
  wrappers: []
  vectorization: auto
  mask_key: null
  find_masks: true
  strict: true
  preprocess: true
  info: []
  schedule: {}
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
  channels: auto
  critic_only: []
  standardize_pixels: false
engine:
  name: native
  threads: null
  backend: auto
  precision: fp32
  compile: false
policies:
  mapping: {}
  train: null
  load: {}
  algo: {}
  events: []
stop:
  return_mean: null
  seconds: null
eval:
  episodes: 3
  every_steps: null
  max_steps: 64
  off_policy_episodes: 0
  greedy: true
  variants: {}
  min_return: null
checkpoint:
  every_steps: null
  every_seconds: 60.0
  keep: 1
report:
  every_steps: 160
  every_seconds: 10.0
  progress: false
  prometheus_port: null
tracking:
  enabled: false
  uri: null
  experiment: pronk
  artifacts: null
  tags: {}
ray:
  address: null
  wait_seconds: 60.0
