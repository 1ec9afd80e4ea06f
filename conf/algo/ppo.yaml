# @package _global_
# More keys: _base.yaml and _ppo.yaml.
defaults:
  - _ppo
  - _self_
  - override /collection: local_sync
  - override /pipeline: direct

algo:
  name: ppo
  defaults_for:
    images:
      epochs: 3
