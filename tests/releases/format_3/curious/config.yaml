seed: 0
total_steps: 320
device: cpu
run_dir: curious
name: null
trace: false
changes: []
algo:
  name: ppo
  lr: [[0, 0.002], [320, 0.0]]
  gamma: 0.99
  lam: 0.95
  entropy_coeff: 0.0
  value_coeff: 0.5
  standardize_advantages: true
  max_grad_norm: 0.5
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_eps: 1.0e-05
  critic_lr_factor: 1.0
  noise_lr_factor: 1.0
  outlier_memory: 100000
  curiosity: 1.0
  clip: 0.2
  epochs: 4
  minibatch_size: 512
  value_clip: null
  kl_stop: null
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
  reward_limit: null
  layer_norm: false
  memory_steps: 64
  tame_runaways: true
  central_critic: false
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
  league: []
  league_size: 20
  league_every_steps: null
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
  tensorboard: false
ray:
  address: null
  wait_seconds: 60.0
