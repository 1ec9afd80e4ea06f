# @package _global_
# For CI: a few seconds of any algorithm, which exit with status 3 if it has stopped learning. Random scores 22.
defaults:
  - override /collection: local_sync  # so that it repeats
  - _self_

total_steps: 60_000
eval:
  min_return: 100
