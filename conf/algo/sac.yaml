# @package _global_
# More keys: _off_policy.yaml.
defaults:
  - _off_policy
  - _self_
  - override /collection: local_sync
  - override /pipeline: transitions

collection:
  num_envs: 4
  rollout_length: 16

algo:
  name: sac
  n_step: 1
  updates_per_step: 1.0
  minibatch_size: 128
  target_rate: 0.005
  max_grad_norm: null
  critic_lr_factor: 1.0  # the critics step at this multiple of lr
  temperature: 0.01      # the entropy bonus's first weight, in scaled rewards
  temperature_lr: 1e-3   # step size of its logarithm; 0 keeps it fixed
  target_entropy: -1.0   # nats for each number of the action, towards which the temperature is tuned
  random_steps: 1000     # env steps of uniformly random actions at the start
