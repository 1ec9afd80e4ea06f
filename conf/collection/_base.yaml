# The keys of every collection mode.
num_envs: 64        # envs per learner, shared evenly among its workers; 8 for DQN, and 4 for SAC and TD3
rollout_length: 32  # steps that each env takes in one rollout; 16 for SAC and TD3
workers: 1          # workers per learner
max_restarts: 3     # dead or stalled worker processes replaced before the run fails
