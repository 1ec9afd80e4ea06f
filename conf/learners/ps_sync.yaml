# One updater averages all learners' gradients, steps, and sends back the weights.
defaults: [_group, _self_]

name: ps_sync
