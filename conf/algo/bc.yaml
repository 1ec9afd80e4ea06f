# @package _global_
defaults:
  - _self_
  - override /collection: dataset
  - override /pipeline: direct

collection:
  num_envs: 512
  rollout_length: 4

algo:
  name: bc
  lr: [[0, 2e-3], ["${total_steps}", 0]]  # Adam's step size (schedule)
  minibatch_size: 128  # rows in each gradient step
  max_grad_norm: 10    # clip the gradient to this norm; null does not clip
  adam_beta1: 0.9      # Adam's momentum
  adam_beta2: 0.999    # Adam's decay for squared gradients
  adam_eps: 1e-8       # added to Adam's denominator
  optimizer: adam      # adam, adamw, muon, or {_target_: CLASS, ...} for any torch.optim.Optimizer
  weight_decay: 0.0    # as that optimiser means it: adam adds it to the gradient, adamw and muon decouple it
