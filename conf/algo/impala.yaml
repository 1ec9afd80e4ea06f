# @package _global_
# More keys: _base.yaml and _vtrace.yaml.
defaults:
  - _vtrace
  - _self_
  - override /collection: ray_async
  - override /pipeline: threaded

algo:
  name: impala
  lr: [[0, 4e-3], ["${total_steps}", 0]]
