"""RLtools' PPO on Gymnasium's Pendulum: `rltools_ppo.py EPOCHS MINIBATCH`. It answers as `peers.Peer` expects."""

import sys
import time

import gymnasium as gym
from rltools import PPO

ENVS, STEPS = 64, 32


def make_env() -> gym.Env:
    """RLtools wants actions from -1 to 1. A wrapper that rescaled them would cost it time."""
    env = gym.make("Pendulum-v1", disable_env_checker=True)
    env.unwrapped.action_space = gym.spaces.Box(-1, 1, (1,))
    env.reset(seed=0)
    return env


epochs, minibatch = map(int, sys.argv[1:])
started = time.perf_counter()
state = PPO(
    make_env,
    enable_evaluation=False,
    interface_name=f"pronk_{epochs}_{minibatch}",
    N_ENVIRONMENTS=ENVS,
    ON_POLICY_RUNNER_STEPS_PER_ENV=STEPS,
    N_EPOCHS=epochs,
    BATCH_SIZE=minibatch,
    TOTAL_STEP_LIMIT=10**9,
).State(0)
state.step()
print("ANSWER", time.perf_counter() - started, flush=True)
for line in sys.stdin:
    started, updates = time.perf_counter(), 0
    while time.perf_counter() - started < float(line):
        state.step()
        updates += 1
    print("ANSWER", updates * ENVS * STEPS / (time.perf_counter() - started), flush=True)
