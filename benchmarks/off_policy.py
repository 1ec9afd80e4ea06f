"""DQN and SAC beside their peers on the same work, and the cost of a prioritised draw. It needs the bench extra."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median

import numpy as np

import baselines3
from common import scratch, table
from peers import Peer
from pronk.data.replay.ring import Ring
from pronk.rollout import Columns
from pronk.system.process import cores
from speed import Sides, job_speed, race

# The algorithm, its env, envs, width, minibatch, and env steps to an update.
WORK = {
    "SAC, Pendulum, 64x64, 100 transitions at each step": ("sac", "Pendulum-v1", 1, 64, 100, 1),
    "SAC, Pendulum, 256x256, 256 transitions at each step": ("sac", "Pendulum-v1", 1, 256, 256, 1),
    "DQN, CartPole, 64x64, 64 transitions every 4 steps": ("dqn", "CartPole-v1", 1, 64, 64, 4),
    "The same, on 8 envs": ("dqn", "CartPole-v1", 8, 64, 64, 4),
}
PLAIN_DQN = [
    "algo.double=false",
    "algo.dueling=false",
    "algo.epsilon=0.05",
    "algo.target_period=250",
    "algo.target_rate=1",
]


def speeds() -> Iterator[list[str]]:
    for name, (algo, env, envs, width, minibatch, period) in WORK.items():
        job = [f"algo={algo}", f"env={env}", f"model.hidden=[{width},{width}]"]
        job += ["env.vectorization=python", "env.compile=false"]
        job += [f"collection.num_envs={envs}", f"collection.rollout_length={max(32, 64 // envs)}", "algo.n_step=1"]
        job += [f"algo.minibatch_size={minibatch}", f"algo.updates_per_step={1 / period}", "pipeline.warmup=100"]
        job += PLAIN_DQN if algo == "dqn" else ["algo.random_steps=100", "algo.policy_delay=1"]
        job += ["model.layer_norm=false"]  # The peers have none.
        modes = {mode: [*job, f"collection={mode}"] for mode in ("local_sync", "ray_async")}
        theirs = functools.partial(baselines3.off_policy_speed, algo, env, envs, width, minibatch, period)
        sides: Sides = {
            "pronk": {mode: functools.partial(job_speed, own) for mode, own in modes.items()},
            "SB3": {f"threads={n}": functools.partial(theirs, n) for n in {1, cores()}},
        }
        with ExitStack() as stack:
            if (algo, width) == ("sac", 64):
                peer = Peer("rltools_sac", width, minibatch, MKL_NUM_THREADS="1")
                sides["RLtools"] = {"threads=1": stack.enter_context(closing(peer)).speed}
            best, rounds = race(sides, 3)
        row = [name, f"{median(one['pronk'] for one in rounds):,.0f} (`{best['pronk']}`)"]
        for side in ("SB3", "RLtools"):
            ratios = [one["pronk"] / one[side] for one in rounds if side in one]
            row.append(f"{median(one[side] for one in rounds):,.0f}" if ratios else "")
            row.append(f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})" if ratios else "")
        yield row


def draws() -> Iterator[list[str]]:
    """Windows of 3 steps of Hopper's shapes, from a full ring."""
    rng = np.random.default_rng(0)
    shape = (32, 64)
    numbers = rng.random(shape, np.float32)
    no = np.zeros(shape, bool)
    obs = {"obs": rng.random((33, 64, 11), np.float32)}
    starts = np.zeros((33, 64), bool)
    actions = rng.random((*shape, 3), np.float32)
    state = np.zeros((1, 64, 0), np.float32)
    columns = Columns(obs, starts, actions, numbers, numbers, no, no, ~no, np.ones(shape, np.float32), state)
    rings = {rows: Ring(columns, rows, {}) for rows in (100_000, 1_000_000)}
    seconds: dict[int, list[float]] = {rows: [] for rows in rings}
    for rows, ring in rings.items():
        for _ in range(rows // numbers.size + 1):
            ring.add(columns)
    for rows, ring in [*rings.items()] * 5:
        for _ in range(400):
            errors = rng.random(256)
            started = time.perf_counter()
            ring.set_errors(ring.draw(256, 3, 0.4, rng)[1], errors, 0.6)
            seconds[rows].append(time.perf_counter() - started)
    for rows, each in seconds.items():
        yield [f"{rows:,}", f"{1e3 * median(each):.3f}", f"{median(each) / median(seconds[100_000]):.2f}"]


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with scratch():
        table(["Rows", "ms to draw and update 256", "Ratio"], draws())
        table(["Steps a second", "pronk", "SB3", "Ratio", "RLtools", "Ratio"], speeds())
