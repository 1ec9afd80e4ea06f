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
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  gamma: 0.995
  n_step: 1
  updates_per_step: 1.0
  minibatch_size: 128
  target_rate: 0.02
  max_grad_norm: null
  critic_lr_factor: 2.0   # the critics step at this multiple of lr
  policy_delay: 2         # the critics' updates for each of the actor's
  temperature: 0.01       # the entropy bonus's first weight, in scaled rewards
  temperature_lr: 2e-4    # step size of its logarithm; 0 keeps it fixed
  target_entropy: -0.5    # nats for each number of the action, towards which the temperature is tuned
  center_entropy: true    # a value counts only the entropy beyond that target, so that it does not pay to end an episode
  pessimism: 0.5          # targets take the critics' mean at 0, and the lesser of them at 1
  actor_pessimism: 1.0    # the same, for the values that the actor climbs
  endless_pessimism: 0.0  # the share of both that applies until some episode has terminated
  random_steps: 1000      # env steps of uniformly random actions at the start
  critic_steps: 0         # env steps at the start in which only the critics learn
  critic_steps_noise: 0   # deviation added to the greedy action in those steps; 0 samples the policy
  loaded_kl_coeff: 0      # weight of the KL divergence from the policy of policies.load (schedule)
  defaults_for:
    new_network:
      model.layer_norm: true
      model.sparse_features: true
      model.action_scale: 3.0
    long_episodes:  # A fall has to be traced back over many steps.
      n_step: 3
    endless:  # No fall has to be traced back to its cause, and longer targets would carry an older policy's rewards.
      lr: [[0, 2e-3], ["${total_steps}", 0]]
      critic_lr_factor: 1.0
      gamma: 0.99
      n_step: 1
      updates_per_step: 2.0
      minibatch_size: 64
      policy_delay: 1
      temperature_lr: 1e-3
      random_steps: 5000
    hindsight:  # the paper's caution, since values for goals that were never set are easily overrated
      gamma: 0.95  # at 0.99, an overrating of 1% a step makes it pay never to arrive
      n_step: 1
      critic_lr_factor: 1.0
      policy_delay: 1
      temperature_lr: 1e-3
      target_rate: 0.005
      target_entropy: -1.0
      pessimism: 1.0
      endless_pessimism: 1.0
    offline_start:  # its critics know nothing of other actions than the dataset's, and would lead the policy astray
      random_steps: 0
      critic_steps: 5000
      critic_steps_noise: 0.7
      loaded_kl_coeff: [[5000, 0.3], [6500, 0.05], [8000, 0.01], [10_000, 0]]
      endless_pessimism: 1.0
      gamma: 0.99
      n_step: 2
