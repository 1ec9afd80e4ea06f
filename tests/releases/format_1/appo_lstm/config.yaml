seed: 0
total_steps: 320
device: cpu
run_dir: null
trace: false
algo:
  name: appo
  lr: [[0, 0.004], [320, 0.0]]
  gamma: 0.99
  lam: 1.0
  entropy_coeff: 0.001
  value_coeff: 0.5
  standardize_advantages: false
  max_grad_norm: 0.5
  adam_beta1: 0.0
  adam_beta2: 0.99
  adam_eps: 0.0003
  rho_clip: 1.0
  c_clip: 1.0
  pg_rho_clip: 1.0
  clip: 0.4
  target_period: 4
  target_ratio_clip: 2.0
  kl_coeff: 1.0
  kl_target: 0.01
collection:
  name: local_async
  num_envs: 4
  rollout_length: 8
  workers: 1
  max_restarts: 3
  in_flight: 2
  fixed_lag: 1
  device: cpu
pipeline:
  name: circular
  batch_size: null
  broadcast_interval: 1
  max_lag: null
  stages: []
  loader_threads: 1
  loader_queue_size: 1
  learner_queue_size: 1
  on_full: block
  buffer_batches: 4
  uses: 2
learners:
  name: single
  count: 1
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
  memory: lstm
  memory_size: 4
  log_std: 0.0
  normalize_observations: true
  normalize_rewards: true
  clip_rewards: false
engine:
  name: native
  threads: null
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
  max_steps: 30000
  off_policy_episodes: 0
checkpoint:
  every_steps: null
  every_seconds: 60.0
  keep: 3
report:
  every_steps: 100
  every_seconds: 10.0
  progress: false
  prometheus_port: null
tracking:
  enabled: false
  uri: null
  experiment: pronk
ray:
  address: null
  wait_seconds: 60.0
