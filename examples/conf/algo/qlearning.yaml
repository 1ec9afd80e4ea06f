defaults: [_base, _self_]

name: qlearning
_target_: qlearning:QLearning
lr: [[0, 4e-3], ["${total_steps}", 0]]
lam: 0.95
adam_beta1: 0.0
epsilon: [[0, 1], [1e5, 0.3]]  # the chance of a random action (schedule)
