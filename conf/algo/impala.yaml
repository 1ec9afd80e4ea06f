# @package _global_
# More keys: _base.yaml and _vtrace.yaml.
defaults:
  - _vtrace
  - _self_
  - override /collection: ray_async
  - override /pipeline: threaded

algo:
  name: impala
  lr: [[0, 1e-3], ["${total_steps}", 0]]
  critic_lr_factor: 3.0
  gamma: 0.993
  entropy_coeff: 0.0005
  rho_clip: 2.0
  c_clip: 2.0
  pg_rho_clip: 2.0               # at 1, the critic's errors push a lagged policy off course
  standardize_advantages: false  # with no clip to hold it, a policy that has solved its task would chase noise
  behavior_kl_coeff: 0.0         # weight of the KL divergence from the policy that collected the batch
  adam_beta1: 0.5                # momentum adds to the lag
  adam_eps: 2e-4                 # large, so that vanishing gradients do not become full steps
  defaults_for:
    continuous_actions:
      lr: [[0, 2.5e-4], ["${total_steps}", 0]]
      critic_lr_factor: 20.0
      noise_lr_factor: 6.0  # at this lr the noise would stay as wide as it began
      bounds_coeff: 0.05
      log_std_ceiling: [[0, 0], ["${total_steps}", -1.7]]
      gamma: 0.99
      lam: 0.9
      rho_clip: 4.0
      pg_rho_clip: 4.0
      entropy_coeff: [[0, 0.005], ["${total_steps}", 0]]
      standardize_advantages: true
      adam_eps: 1e-5
      epochs: 4
      minibatch_size: 512
    continuous_actions+long_episodes:  # At 0.99 a gait that hurries and then falls can be worth more than one that lasts.
      gamma: 0.995
    images:
      lr: [[0, 5e-4], ["${total_steps}", 0]]
      critic_lr_factor: 1.0
      gamma: 0.99
      entropy_coeff: [[0, 0.08], ["${total_steps}", 0.01]]
      standardize_advantages: true
      adam_eps: 1e-5
      epochs: 1
      minibatch_size: 256
    pixels:  # standardised advantages would drown the critic's gradient, which is what first finds the features
      standardize_advantages: false
      value_coeff: 1.0
      entropy_coeff: [[0, 0.004], ["${total_steps}", 0.001]]
      adam_eps: 1e-6
      epochs: 2
    discrete_league:  # a policy that has become certain cannot answer a new opponent
      entropy_coeff: 0.03
