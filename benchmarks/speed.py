"""pronk beside RLlib and Stable-Baselines3 on the same work: `make bench`, or `speed.py SECTION...`.

Each side first tries its candidate settings and keeps the fastest. Then the sides take turns for several
rounds, and a ratio is the median over the rounds.
"""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

import baselines3
from common import ENDLESS, RUN, Window, peak_memory, rows, scratch, table, train
from pronk.process import cores

ROUNDS = 3
TRACKED = "tracking.enabled=true"
# The normalisers are off on every side, so that all do the same work.
SAME = [
    *ENDLESS,
    TRACKED,
    "model.normalize_observations=false",
    "model.normalize_rewards=false",
    "report.every_seconds=1",
]
PYTHON = "env.vectorization=python"
WORK = {
    "IMPALA, native vector env": (["algo=impala"], None),
    "IMPALA, Python envs": (["algo=impala", PYTHON], "a2c"),
    "APPO, Python envs": (["algo=appo", PYTHON], None),
    "PPO, Python envs": (["algo=ppo", PYTHON], "ppo"),
    "IMPALA, Pong": (["+experiment=pong_impala"], None),
}


def job_speed(overrides: list[str], seconds: float) -> float:
    train(*overrides, *SAME, callback=(window := Window(seconds)))
    return window.speed


def candidates(work: list[str], engine: str) -> dict[str, Callable[[float], float]]:
    mode = "ray_sync" if "algo=ppo" in work else "ray_async"
    settings = {"no workers": ["collection=local_sync"]}
    settings |= {
        f"{n} worker{'s' * (n > 1)}": [f"collection={mode}", f"collection.workers={n}"]
        for n in (1, 2, 4, 8)
        if n <= cores()
    }
    return {name: functools.partial(job_speed, [*work, f"engine={engine}", *own]) for name, own in settings.items()}


def limit(work: list[str]) -> float:
    """Cores over the cost per step of the env, acting and learning, each alone on one core."""
    alone = ["collection=local_sync", "pipeline=direct", "engine.threads=1"]
    first, *_, last = rows(train(*work, *SAME, *alone, callback=Window(2)).run_dir)
    uses = 2 if "algo=appo" in work else 1
    costs = {"env": 1, "act": 1, "update": uses}
    seconds = sum(
        n * (last[f"pipeline/{stage}_seconds"] - first[f"pipeline/{stage}_seconds"]) for stage, n in costs.items()
    )
    return cores() * (last["env_steps"] - first["env_steps"]) / seconds


def throughput() -> None:
    def measured() -> Iterator[list[str]]:
        for name, (work, sb3) in WORK.items():
            sides = {"pronk": candidates(work, "native"), "RLlib": candidates(work, "rllib")}
            if sb3:
                sides["SB3"] = {
                    f"{n} thread{'s' * (n > 1)}": functools.partial(baselines3.speed, sb3, n) for n in (1, cores())
                }
            longer = 2 if "Pong" in name else 1
            best = {side: max(each, key=lambda key, each=each: each[key](2 * longer)) for side, each in sides.items()}
            rounds = [
                {side: sides[side][best[side]](4 * longer) for side in sides} | {"limit": limit(work)}
                for _ in range(ROUNDS)
            ]
            row = [name]
            for side in ("pronk", "RLlib", "SB3"):
                row.append(f"{median(one[side] for one in rounds):,.0f} ({best[side]})" if side in sides else "")
            for side in ("RLlib", "SB3"):
                row.append(f"{median(one['pronk'] / one[side] for one in rounds):.1f}" if side in sides else "")
            yield [*row, f"{median(one['pronk'] / one['limit'] for one in rounds):.0%}"]

    table(["Steps a second", "pronk", "RLlib", "SB3", "x RLlib", "x SB3", "Share of the limit"], measured())


def solving() -> None:
    cap = 40

    def seconds(*overrides: str) -> list[float]:
        stop = ["stop.return_mean=450", f"stop.seconds={cap}", "eval.episodes=0", TRACKED]
        results = [train(*overrides, *stop, f"seed={seed}") for seed in range(5)]
        return [result.train_seconds if result.stopped_by == "stop.return_mean" else cap for result in results]

    times = {
        "pronk, `algo=impala`": seconds("algo=impala", "total_steps=1e6"),
        "RLlib, the same config": seconds("algo=impala", "total_steps=1e6", "engine=rllib"),
        "pronk, `+experiment=cartpole_impala`": seconds("+experiment=cartpole_impala"),
        "SB3 PPO": [baselines3.seconds_to(450, seed, cap) for seed in range(5)],
    }
    ours, rllib, preset, sb3 = map(median, times.values())
    ratios = [f"{rllib / ours:.1f} x sooner than RLlib", "", f"{sb3 / preset:.1f} x sooner than SB3", ""]
    body = [
        [name, f"{median(each):.1f}", ", ".join(f"{one:.1f}" for one in each), ratio]
        for (name, each), ratio in zip(times.items(), ratios, strict=True)
    ]
    table(["Seconds to a mean of 450", "Median", f"Seeds 0 to 4 ({cap} if never)", ""], body)


def footprint() -> None:
    def launch(engine: str, attempt: int) -> tuple[float, float]:
        run_dir, started = f"{engine}{attempt}", time.time()
        peak = peak_memory([f"engine={engine}", *SAME, f"stop.seconds={3 if engine == 'native' else 9}"], run_dir)
        first, *_, last = rows(run_dir)
        # The first report's clock, taken back to the first update at the pace of the later ones.
        pace = (last["train_seconds"] - first["train_seconds"]) / (last["speed/updates"] - first["speed/updates"])
        return first["time"] - pace * (first["speed/updates"] - 1) - started, peak

    subprocess.run([*RUN, "algo=ppo", "total_steps=1"], check=True, capture_output=True)  # makes the MLflow store
    pairs = [(launch("native", attempt), launch("rllib", attempt)) for attempt in range(ROUNDS)]
    body = []
    for index, name in enumerate(["Launch to first update, s", "Peak memory of all processes, MB"]):
        ours, theirs = (median(pair[side][index] for pair in pairs) for side in (0, 1))
        body.append([name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{median(a[index] / b[index] for a, b in pairs):.2f}"])
    table(["IMPALA, one worker", "pronk", "RLlib", "Ratio"], body)


def tracking() -> None:
    def speed(enabled: bool) -> float:
        return train(
            "algo=impala", "total_steps=2e6", "eval.episodes=0", f"tracking.enabled={enabled}"
        ).steps_per_second

    ratios = []
    for order in [(True, False), (False, True)] * 2:
        speeds = {enabled: speed(enabled) for enabled in order}
        ratios.append(speeds[True] / speeds[False])
    table(["Tracking on against off", "Each pair"], [[f"{median(ratios):.3f}", ", ".join(f"{r:.3f}" for r in ratios)]])


if __name__ == "__main__":
    sections = {section.__name__: section for section in (footprint, throughput, solving, tracking)}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"{', '.join(unknown)}: the sections are {', '.join(sections)}")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with scratch():
        for name in sys.argv[1:] or sections:
            sections[name]()
