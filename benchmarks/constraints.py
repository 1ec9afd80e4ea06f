"""What `algo.constraints` reaches on a task whose optimum is known, and what it costs in speed."""

import shutil
from collections.abc import Iterator
from statistics import median

from common import ENDLESS, ROOT, Window, scratch, table, train

SEEDS = range(3)
ROUNDS = 3
THROTTLE = ["env.id=toys:Throttle", "algo.constraints={fuel:3,wear:6}"]
BEST = 13.5
JOBS = ["algo=ppo total_steps=3e5", "algo=impala total_steps=3e5", "algo=sac total_steps=15000"]
STORE = "env.id=cold_store:ColdStore"


def known_optimum() -> Iterator[list[str]]:
    for job in JOBS:
        runs = [train(*job.split(), *THROTTLE, f"seed={seed}") for seed in SEEDS]
        shares = ", ".join(f"{(run.eval_return_mean or 0) / BEST:.2f}" for run in runs)
        used = ", ".join(f"{max(one['cost'] / one['budget'] for one in run.budgets.values()):.2f}" for run in runs)
        yield [f"`{job}`", shares, used]


def speeds() -> Iterator[list[str]]:
    def speed(*job: str) -> float:
        train(STORE, *job, *ENDLESS, "report.every_seconds=0.5", callback=(window := Window(2)))
        return window.speed

    for algo in ("algo=ppo", "algo=impala", "algo=sac"):
        ratios = [speed(algo, "algo.constraints={cost:0.2}") / speed(algo) for _ in range(ROUNDS)]
        yield [f"`{algo}`", f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"]


if __name__ == "__main__":
    with scratch():
        shutil.copy(ROOT / "tests/support/toys.py", ".")
        shutil.copy(ROOT / "examples/cold_store.py", ".")
        table(["Job", "Share of the best return", "Greatest share of a budget"], known_optimum())
        table(["On the cold store", "Speed with a budget, beside without"], speeds())
