# @package _global_
# The four actor-critics on three envs: which learns soonest?
hydra:
  sweeper:
    params:
      algo: impala,appo,ppo,ppg
      env: cartpole,acrobot,pendulum
      seed: range(4)

total_steps: 300_000
sweep:
  metric: auc
