# @package algo
# The keys that IMPALA and APPO share.
defaults:
  - _base
  - _self_

gamma: 0.995
entropy_coeff: 0.003
rho_clip: 1.0        # cap on the importance weight of each temporal difference
c_clip: 1.0          # cap on the importance weight that carries the trace backwards
pg_rho_clip: 1.0     # cap on the importance weight of the advantage
epochs: 2            # passes over each batch
minibatch_size: 256  # most rows in a gradient step, which takes one whole sequence or more; null is the whole batch

defaults_for:
  basic:  # one step on each batch, as in the papers
    lr: [[0, 4e-3], ["${total_steps}", 0]]
    critic_lr_factor: 1.0
    epochs: 1
    minibatch_size: null
    gamma: 0.99
    lam: 1.0
    entropy_coeff: 0.001
    standardize_advantages: false
    outlier_memory: 0
    rho_clip: 1.0
    c_clip: 1.0
    pg_rho_clip: 1.0
    adam_beta1: 0.0
    adam_beta2: 0.99
    adam_eps: 3e-4
    clip: 0.4
