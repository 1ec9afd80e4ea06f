# @package algo
# The keys that DQN, SAC, TD3 and IQL share. A schedule is a number or [[env_steps, value], ...], linear in between.
lr: [[0, 1e-3], ["${total_steps}", 0]]  # Adam's step size (schedule)
gamma: 0.99             # discount per step
n_step: 3               # rewards in each target, before it bootstraps
updates_per_step: 0.25  # gradient steps for each env step
minibatch_size: 64      # transitions in each gradient step
target_period: 1        # updates between moves of the target network
target_rate: 0.01       # share of the way to the learner's weights that it then moves; 1 copies them
curiosity: 0            # weight of a bonus for novel observations; at 1 it counts as much as the rewards (schedule)
max_grad_norm: 10       # clip the gradient to this norm; null does not clip
adam_beta1: 0.9         # Adam's momentum
adam_beta2: 0.999       # Adam's decay for squared gradients
adam_eps: 1e-8          # added to Adam's denominator
optimizer: adam         # adam, adamw, muon, or {_target_: CLASS, ...} for any torch.optim.Optimizer
weight_decay: 0.0       # as that optimiser means it: adam adds it to the gradient, adamw and muon decouple it
sequence_length: null   # steps learned from in each replayed sequence; null: a rollout with memory, else one step
burn_in: 0              # steps before those, which only warm the memory up
constraints: {}         # keys of each step's info, each with a budget for its mean sum over an episode
