# Learners average their gradients, and each takes the same step.
defaults: [_group, _self_]

name: allreduce
