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
  name: td3
  n_step: 1
  updates_per_step: 1.0
  minibatch_size: 128
  target_period: 2
  target_rate: 0.04
  max_grad_norm: null
  critic_lr_factor: 2.0   # the critics step at this multiple of lr
  random_steps: 1000      # env steps of uniformly random actions at the start
  pessimism: 0.5          # targets take the critics' mean at 0, and the lesser of them at 1
  endless_pessimism: 0.0  # the share of that which applies until some episode has terminated
  noise: [[0, 0.3], ["${total_steps}", 0.1]]  # deviation added to the workers' actions, whose bounds are -1 and 1 (schedule)
  target_noise: 0.2       # deviation added to the target's actions
  target_noise_clip: 0.5  # the most that is added to one
  policy_delay: 2         # the critics' updates for each of the actor's
  saturation_coeff: 0.01  # weight of the penalty on actor outputs that lie where tanh is flat
  critic_steps: 0         # env steps at the start in which only the critics learn
  defaults_for:
    new_network:
      model.layer_norm: true
      model.sparse_features: true
      model.action_scale: 3.0
    long_episodes:  # A fall has to be traced back over many steps.
      n_step: 3
    endless:  # No fall has to be traced back to its cause, and longer targets would carry an older policy's rewards.
      n_step: 1
      random_steps: 5000
    hindsight:
      gamma: 0.95
      n_step: 1
      target_rate: 0.01
      pessimism: 1.0
      endless_pessimism: 1.0
    offline_start:
      random_steps: 0
      critic_steps: 5000
