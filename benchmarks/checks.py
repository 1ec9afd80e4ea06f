"""The share of training time that goes to comparing the compiled steps with torch."""

import json
import shutil
import sys
from collections.abc import Iterator
from statistics import median

from common import ROOT, rows, scratch, table, train

ROUNDS = 3
JOBS = {
    "PPO": "algo=ppo",
    "IMPALA": "algo=impala",
    "PPG": "algo=ppg",
    "DQN": "algo=dqn",
    "SAC, Pendulum": "algo=sac env=pendulum total_steps=2e4",
    "PPO with `model=lstm`": "algo=ppo model=lstm",
    "PPO with a KL penalty of your own": "algo=ppo algo._target_=ideas:Penalised algo.penalty=0.5",
    "`examples/awr.py`": "algo=awr",
}


def measure(job: str) -> tuple[int, float]:
    """Run a job to its default length. Returns how many checks came before the last, and the share of them all."""
    result = train(*job.split(), "eval.episodes=0", "engine.backend=compiled", "trace=true")
    events = json.loads((result.run_dir / "trace.json").read_text())["traceEvents"]
    last = [row for row in rows(result.run_dir) if "pipeline/check_seconds" in row][-1]
    return sum(event["name"] == "check" for event in events), last["pipeline/check_seconds"] / last["train_seconds"]


def shares(jobs: dict[str, str]) -> Iterator[list[object]]:
    for name, job in jobs.items():
        counts, each = zip(*(measure(job) for _ in range(ROUNDS)), strict=True)
        yield [name, 1 + median(counts), f"{median(each):.1%} ({min(each):.1%} to {max(each):.1%})"]


if __name__ == "__main__":
    with scratch():
        shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
        table(["Job", "Checks", "Share of training time"], shares({job: job for job in sys.argv[1:]} or JOBS))
