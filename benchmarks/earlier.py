"""Each built-in algorithm and model at its defaults, beside itself at an earlier commit: `earlier.py COMMIT`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from common import ENDLESS, ROOT, UNTRACKED, checked_out, peak_memory, rows, scratch, table

ROUNDS = 3
SECONDS = {  # of training, for each job
    **dict.fromkeys(["algo=impala", "algo=appo", "algo=ppo", "algo=ppg", "algo=dqn", "algo=sac env=pendulum"], 3),
    **dict.fromkeys(["algo=ppo model=lstm", "algo=ppo model=gru", "algo=ppo env=minatar"], 3),
    "algo=ppo env=Hopper-v5": 3,  # which stays in Python
    "+experiment=pong_ppo": 4,
    "algo=ppo env=atari": 10,
}


def measure(tree: Path, job: str, run_dir: str) -> tuple[float, float]:
    os.environ["PYTHONPATH"] = str(tree / "platform")
    timing = [f"stop.seconds={SECONDS[job]}", "report.every_seconds=0.5"]
    peak = peak_memory([*job.split(), *ENDLESS, *UNTRACKED, *timing], run_dir, tree)
    first, *_, last = rows(run_dir)
    return (last["env_steps"] - first["env_steps"]) / (last["train_seconds"] - first["train_seconds"]), peak


def compared(earlier: Path) -> Iterator[list[str]]:
    for index, job in enumerate(SECONDS):
        rounds = [
            [measure(tree, job, f"{index}_{turn}_{tree.name}") for tree in (ROOT, earlier)] for turn in range(ROUNDS)
        ]
        row = [f"`{job}`"]
        for figure in (0, 1):
            ratios = [now[figure] / then[figure] for now, then in rounds]
            row.append(f"{median(now[figure] for now, _ in rounds):,.0f}")
            row.append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        yield row


if __name__ == "__main__":
    with scratch():
        table(["Job", "Steps a second", "Ratio", "Peak MB", "Ratio"], compared(checked_out(sys.argv[1])))
