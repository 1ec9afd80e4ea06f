# @package _global_
# The same job on five seeds.
hydra:
  sweeper:
    params:
      seed: range(5)
