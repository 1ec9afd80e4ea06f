# @package algo
# The keys that PPO and PPG share.
defaults:
  - _base
  - _self_

lr: [[0, 2e-3], ["${total_steps}", 0]]
clip: 0.2            # the ratio is clipped to 1 +- clip
epochs: 4            # passes over each batch
minibatch_size: 512  # rows in each gradient step
value_clip: null     # most that a value may move in one update; it can stop the critic learning
kl_stop: null        # nats; skip a batch's remaining epochs once an epoch's mean KL passes this

defaults_for:
  basic:
    outlier_memory: 0
  auto_memory:
    lam: 0.9
    entropy_coeff: [[0, 0.05], ["${total_steps}", 0]]
  continuous_actions:
    entropy_coeff: 0.0
    lr: [[0, 6e-4], ["${total_steps}", 0]]
    critic_lr_factor: 4.0
    noise_lr_factor: 2.0
    bounds_coeff: 0.05
    log_std_ceiling: [[0, 0], ["${total_steps}", -1.7]]
    minibatch_size: 256
  images:
    lr: [[0, 1e-3], ["${total_steps}", 0]]
    critic_lr_factor: 1.0
    gamma: 0.99
    entropy_coeff: 0.01
    minibatch_size: 256
  constraints:  # A budget is for whole episodes, so a batch should have all their phases, and values should see their ends.
    gamma: 0.999
    collection.num_envs: 16
    collection.rollout_length: 128
  long_constrained:  # Larger batches steady the cost, where that still leaves the multiplier some hundreds of them.
    collection.num_envs: 64
    lr: [[0, 1e-3], ["${total_steps}", 0]]
    epochs: 6
    minibatch_size: 512
  constraints+continuous_actions:
    noise_lr_factor: 1.0
  constraints+continuous_actions+new_network:  # Noise has a cost too, for which the multiplier would hold the policy back.
    model.log_std: -1.0
    noise_lr_factor: 0.5
  long_constrained+continuous_actions+new_network:  # That cost would end the noise long before the run ends.
    model.log_std: -1.3
    noise_lr_factor: 0.15
    model.activation: silu
  discrete_league:  # a policy that has become certain cannot answer a new opponent
    entropy_coeff: 0.1
