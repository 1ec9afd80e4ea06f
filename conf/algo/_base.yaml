# @package algo
# The keys of every actor-critic. A schedule is a number or [[env_steps, value], ...], linear in between.
# A file's `defaults_for` has other defaults for some envs, and those of `settings: basic`. Later entries win.
settings: tuned               # tuned: the defaults that suit the env's spaces; basic: one simple set for every env
lr: 1e-3                      # Adam's step size (schedule)
critic_lr_factor: 1.0         # the critic's own weights step at this multiple of lr
noise_lr_factor: 1.0          # the log deviation of continuous actions steps at this multiple of lr
gamma: 0.99                   # discount per step
lam: 0.95                     # lambda of GAE or V-trace
entropy_coeff: 0.0            # weight of the entropy bonus (schedule)
bounds_coeff: 0.0             # weight of the penalty on mean actions that lie beyond their bounds
log_std_ceiling: 2                # the log deviation of bounded actions gets that penalty too, above this (schedule)
value_coeff: 0.5              # weight of the value loss
standardize_advantages: true  # give each batch's advantages mean 0 and deviation 1
outlier_memory: 100_000       # steps over which advantages far below the rest are averaged into that deviation; 0 is off
curiosity: 0                  # weight of a bonus for novel observations; at 1 it counts as much as the rewards (schedule)
max_grad_norm: 0.5            # clip the gradient to this norm; null does not clip
adam_beta1: 0.9               # Adam's momentum
adam_beta2: 0.999             # Adam's decay for squared gradients
adam_eps: 1e-5                # added to Adam's denominator
optimizer: adam               # adam, adamw, muon, or {_target_: CLASS, ...} for any torch.optim.Optimizer
weight_decay: 0.0             # as that optimiser means it: adam adds it to the gradient, adamw and muon decouple it
constraints: {}               # keys of each step's info, each with a budget for its mean sum over an episode
critic_steps: 0               # env steps at the start in which only the critic learns
loaded_kl_coeff: 0            # weight of the KL divergence from the policy of policies.load (schedule)

defaults_for:
  endless:  # The envs keep in step, so with short rollouts a batch would hold only one phase of the episode.
    collection.num_envs: 8
    collection.rollout_length: 256
  auto_memory:  # A memory learns to keep something only if one sequence has both that and its use.
    collection.num_envs: 16
    collection.rollout_length: 128
    model.memory_size: 128
