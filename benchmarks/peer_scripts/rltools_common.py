"""What the RLtools scripts share: their env, and the answers that `peers.Peer` expects."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from answering import answer


def make_env() -> gym.Env:
    """RLtools wants actions from -1 to 1. A wrapper that rescaled them would cost it time."""
    env = gym.make("Pendulum-v1", disable_env_checker=True)
    env.unwrapped.action_space = gym.spaces.Box(-1, 1, (1,))
    env.reset(seed=0)
    return env


def serve(compile_trainer: Callable[[], Any], steps_per_call: int, warm_up_calls: int) -> None:
    started = time.perf_counter()
    state = compile_trainer().State(0)

    def train() -> int:
        state.step()
        return steps_per_call

    answer(train, warm_up_calls, started)
