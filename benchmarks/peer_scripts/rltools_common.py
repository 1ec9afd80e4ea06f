"""What the RLtools scripts share: their env, and the answers that `peers.Peer` expects."""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym


def make_env() -> gym.Env:
    """RLtools wants actions from -1 to 1. A wrapper that rescaled them would cost it time."""
    env = gym.make("Pendulum-v1", disable_env_checker=True)
    env.unwrapped.action_space = gym.spaces.Box(-1, 1, (1,))
    env.reset(seed=0)
    return env


def serve(compile_trainer: Callable[[], Any], steps_per_call: int, warm_up_calls: int) -> None:
    started = time.perf_counter()
    state = compile_trainer().State(0)
    for _ in range(warm_up_calls):
        state.step()
    print("ANSWER", time.perf_counter() - started, flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        calls = 0
        while time.perf_counter() - started < float(line):
            state.step()
            calls += 1
        print("ANSWER", calls * steps_per_call / (time.perf_counter() - started), flush=True)
