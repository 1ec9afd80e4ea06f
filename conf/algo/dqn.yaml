# @package _global_
# More keys: _off_policy.yaml.
defaults:
  - _off_policy
  - _self_
  - override /collection: local_sync
  - override /pipeline: transitions

collection:
  num_envs: 8

algo:
  name: dqn
  epsilon: [[0, 1], [20_000, 0.05]]  # the chance of a random action (schedule)
  epsilon_spread: 0  # env i of N explores at epsilon ** (1 + epsilon_spread * i / (N - 1))
  double: true       # the learner's network picks the next action, and the target network values it
  dueling: true      # a head for the state's value, and one for each action's advantage
  huber_delta: null  # errors past this count linearly, which undervalues rare outcomes; null squares them all
  defaults_for:
    new_network:
      model.layer_norm: true
    images:
      lr: [[0, 3e-4], ["${total_steps}", 0]]
      epsilon: [[0, 1], [100_000, 0.02]]
      updates_per_step: 0.125
      target_period: 250
      target_rate: 1.0
      adam_eps: 1e-5
