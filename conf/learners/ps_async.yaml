# One updater applies each gradient as it comes.
defaults: [_group, _self_]

name: ps_async
max_gradient_lag: 16  # a gradient more than this many optimiser steps old is discarded
