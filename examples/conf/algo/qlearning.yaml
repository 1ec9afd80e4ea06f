defaults: [_base, _self_]

name: qlearning
_target_: qlearning:QLearning
lr: [[0, 1e-2], ["${total_steps}", 0]]
lam: 0.8
epsilon: [[0, 1], [1e5, 0.05]]  # the chance of a random action (schedule)
