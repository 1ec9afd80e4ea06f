# @package _global_
# More keys: _base.yaml and _vtrace.yaml.
defaults:
  - _vtrace
  - _self_
  - override /collection: ray_async
  - override /pipeline: circular

algo:
  name: appo
  lr: [[0, 4e-3], ["${total_steps}", 0]]
  clip: 0.4               # the ratio is clipped to 1 +- clip
  target_period: 4        # updates between copies to the target network
  target_ratio_clip: 2.0  # cap on behaviour / target probability in the ratio
  kl_coeff: 0.0           # weight of KL(target || policy); 0 leaves the term out
  kl_target: null         # nats; adapt kl_coeff to keep the KL near this
