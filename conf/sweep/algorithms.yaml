# @package _global_
# Each algorithm with its usual collection mode and pipeline.
hydra:
  sweeper:
    params:
      algo: impala,appo,ppo,ppg
      seed: range(4)
