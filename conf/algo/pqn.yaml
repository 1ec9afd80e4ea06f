# @package _global_
# A schedule is a number or [[env_steps, value], ...], linear in between.
defaults:
  - _self_
  - override /collection: local_sync
  - override /pipeline: direct

algo:
  name: pqn
  lr: [[0, 1e-3], ["${total_steps}", 0]]  # Adam's step size (schedule)
  gamma: 0.99          # discount per step
  lam: 0.65            # lambda of Q(lambda); at 0 each target has one reward
  epsilon: [[0, 1], [100_000, 0.02]]  # the chance of a random action (schedule)
  epochs: 2            # passes over each batch
  minibatch_size: 128  # rows in each gradient step
  curiosity: 0         # weight of a bonus for novel observations; at 1 it counts as much as the rewards (schedule)
  max_grad_norm: 10    # clip the gradient to this norm; null does not clip
  adam_beta1: 0.9      # Adam's momentum
  adam_beta2: 0.999    # Adam's decay for squared gradients
  adam_eps: 1e-8       # added to Adam's denominator
  optimizer: adam      # adam, adamw, muon, or {_target_: CLASS, ...} for any torch.optim.Optimizer
  weight_decay: 0.0    # as that optimiser means it: adam adds it to the gradient, adamw and muon decouple it
  constraints: {}      # keys of each step's info, each with a budget for its mean sum over an episode
  defaults_for:
    new_network:
      model.layer_norm: true
