# @package _global_
# Each actor-critic with its usual collection mode and pipeline.
hydra:
  sweeper:
    params:
      algo: impala,appo,ppo,ppg
      seed: range(4)
