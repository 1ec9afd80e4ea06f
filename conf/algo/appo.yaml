# @package _global_
# More keys: _base.yaml and _vtrace.yaml.
defaults:
  - _vtrace
  - _self_
  - override /collection: ray_async
  - override /pipeline: circular

algo:
  name: appo
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  critic_lr_factor: 2.0
  adam_beta1: 0.0         # momentum adds to the lag
  clip: 0.2               # the ratio is clipped to 1 +- clip
  target_period: 4        # updates between copies to the target network
  target_ratio_clip: 2.0  # cap on behaviour / target probability in the ratio
  kl_coeff: 0.0           # weight of KL(target || policy); 0 leaves the term out
  kl_target: null         # nats; adapt kl_coeff to keep the KL near this
  defaults_for:
    continuous_actions:
      lr: [[0, 3e-4], ["${total_steps}", 0]]
      critic_lr_factor: 20.0  # with a slower critic, an unstable plant can run away for good
      noise_lr_factor: 3.0
      bounds_coeff: 0.05
      log_std_ceiling: [[0, 0], ["${total_steps}", -1.7]]
      entropy_coeff: 0.0
      adam_beta1: 0.9
    continuous_actions+long_episodes:  # With a faster critic, about one run in ten keeps the first gait that pays.
      critic_lr_factor: 10.0
    images:
      lr: [[0, 1e-3], ["${total_steps}", 0]]
      critic_lr_factor: 1.0
      gamma: 0.99
      entropy_coeff: 0.01
      epochs: 1
      adam_beta1: 0.9
    discrete_league:  # a policy that has become certain cannot answer a new opponent
      entropy_coeff: 0.1
