"""A user's own loss, algorithm or encoder, beside the nearest built-in and beside itself on torch."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from common import ENDLESS, ROOT, RUN, UNTRACKED, Window, rows, scratch, table, train

ROUNDS = 3
SECONDS = 2
ONE_PASS = "algo=impala algo.settings=basic collection=local_sync pipeline=direct"
# The job, and the nearest built-in.
WORK = {
    "PPO with a KL penalty": ("algo=ppo algo._target_=ideas:Penalised algo.penalty=0.5", "algo=ppo"),
    "PPO with an encoder": ("algo=ppo model.encoder={_target_:ideas:Encoder,width:32}", "algo=ppo"),
    "PPO with a gated encoder": ("algo=ppo model.encoder={_target_:ideas:Gated,width:32}", "algo=ppo"),
    "The same, twice as wide and under a hidden layer": (
        "algo=ppo model.encoder={_target_:ideas:Gated,width:64} model.hidden=[64]",
        "algo=ppo",
    ),
    "PPO with a BatchNorm encoder": ("algo=ppo model.encoder={_target_:ideas:Normed,width:32}", "algo=ppo"),
    "PPO with AdamW": ("algo=ppo algo.optimizer=adamw algo.weight_decay=0.01", "algo=ppo"),
    "PPO with Muon": ("algo=ppo algo.optimizer=muon", "algo=ppo"),
    "PPO with `model.layer_norm`": ("algo=ppo model.layer_norm=true", "algo=ppo"),
    "`examples/awr.py`": ("algo=awr collection=local_sync pipeline=direct", ONE_PASS),
    "`examples/qlearning.py`": ("algo=qlearning collection=local_sync pipeline=direct", ONE_PASS),
    "SAC with its own `targets`": ("algo=sac env=pendulum algo._target_=ideas:Bounded", "algo=sac env=pendulum"),
    "SAC with Muon": ("algo=sac env=pendulum algo.optimizer=muon", "algo=sac env=pendulum"),
    "`examples/own_critic.py`": ("algo=sac env=pendulum algo._target_=own_critic:Xqc", "algo=sac env=pendulum"),
    "`examples/c51.py`": ("algo=dqn algo._target_=c51:C51", "algo=dqn"),
}
THREADED = [
    "algo=ppo total_steps=1e6",
    "algo=ppo model.hidden=[256,256] total_steps=2e5",
    "algo=sac env=pendulum total_steps=1e4",
]


def speed(job: str, backend: str) -> float:
    warm = ["pipeline.warmup=0", "algo.updates_per_step=1", "algo.minibatch_size=128", "algo.n_step=1"] * (
        "algo=sac" in job
    )
    window = Window(SECONDS)
    train(*job.split(), *warm, *ENDLESS, f"engine.backend={backend}", "report.every_seconds=0.5", callback=window)
    return window.speed


def speeds() -> Iterator[list[str]]:
    for name, (job, built_in) in WORK.items():
        rounds = [(speed(job, "compiled"), speed(built_in, "compiled"), speed(job, "torch")) for _ in range(ROUNDS)]
        ratios = ([one[0] / one[side] for one in rounds] for side in (1, 2))
        shown = (f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in ratios)
        yield [name, f"{median(one[0] for one in rounds):,.0f}", *shown]


def threads() -> Iterator[list[str]]:
    def seconds(job: str, count: int) -> float:
        result = train(*job.split(), "eval.episodes=0", f"engine.threads={count}")
        return rows(result.run_dir)[-1]["pipeline/update_seconds"]

    for job in THREADED:
        ratios = [seconds(job, 1) / seconds(job, 2) for _ in range(ROUNDS)]
        yield [f"`{job}`", f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]


def launch(*overrides: str) -> float:
    started = time.perf_counter()
    subprocess.run([*RUN, "algo=ppo", "total_steps=1", "eval.episodes=0", *UNTRACKED, *overrides], check=True)
    return time.perf_counter() - started


def first_steps() -> list[str]:
    """With a cache of its own, so that the new models have never been seen."""
    os.environ["NUMBA_CACHE_DIR"] = "empty_at_first"
    cold = launch()
    launch("model.layer_norm=true")  # which needs one more kernel
    pairs = [(launch(), launch(f"model.hidden=[{width},72]", "model.layer_norm=true")) for width in (40, 48, 56)]
    return [f"{one:.1f}" for one in (cold, *map(median, zip(*pairs, strict=True)))]


if __name__ == "__main__":
    with scratch():
        shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
        table(["Steps a second", "Compiled", "x the built-in", "x itself on torch"], speeds())
        table(["Updates", "Speed on two threads, beside one"], threads())
        table(["Seconds to the first update: nothing cached", "Built-in", "A new model"], [first_steps()])
