# @package algo
# The keys that IMPALA and APPO share.
defaults:
  - _base
  - _self_

adam_beta1: 0.0   # momentum adds to the lag, and lagged runs then oscillate
adam_beta2: 0.99
standardize_advantages: false
lam: 1.0
entropy_coeff: 0.001
rho_clip: 1.0     # cap on the importance weight of each temporal difference
c_clip: 1.0       # cap on the importance weight that carries the trace backwards
pg_rho_clip: 1.0  # cap on the importance weight of the advantage
adam_eps: 3e-4    # large, as in the paper's RMSProp, so that vanishing gradients do not become full steps
epochs: 1             # passes over each batch
minibatch_size: null  # most rows in a gradient step, which takes one whole sequence or more; null is the whole batch
