# @package _global_
# More keys: _base.yaml and _ppo.yaml.
defaults:
  - _ppo
  - _self_
  - override /collection: local_sync
  - override /pipeline: direct

algo:
  name: ppg
  gamma: 0.995
  epochs: 2
  minibatch_size: 256
  architecture: dual        # dual: a value network of its own; detach: one encoder
  policy_iterations: 16     # updates in each policy phase
  aux_start_steps: 0        # env steps before the first aux phase may run
  aux_epochs: 2             # passes over the stored batches in each aux phase
  aux_minibatch_size: 2048  # most rows in an aux gradient step, which takes whole sequences
  aux_lr: ${algo.lr}        # step size of the aux phase's own optimiser (schedule)
  clone_coeff: 1.0          # weight of KL(old || new) in the aux phase
  defaults_for:
    continuous_actions:
      gamma: 0.99
    images:
      architecture: detach
      policy_iterations: 8
      aux_minibatch_size: 256
    basic:
      gamma: 0.99
      minibatch_size: 512
