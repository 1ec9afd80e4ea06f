# The same job on RLlib's IMPALA, APPO or PPO. What RLlib cannot do is refused.
name: rllib
threads: null  # torch threads of the learner; null is the cores that workers leave
