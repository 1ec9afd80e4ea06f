"""SIGKILL the launching process or a worker at 30 seeded random moments, and check that no run is lost."""

import atexit
import random
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from common import RUN, family, result_of, rows, scratch, table

KILLS = 30
KILLS_PER_RUN = 5
BATCH = 2048
JOBS = (["algo=impala"], ["algo=appo"], ["algo=ppg", "collection=ray_sync"])
COMMON = [
    "collection.workers=2",
    "collection.max_restarts=9",
    "total_steps=1e9",
    "report.every_steps=1",
    "checkpoint.every_steps=6000",
]


def wait_until_training(process: subprocess.Popen[bytes], run: Path) -> None:
    """Until it has saved a checkpoint that was not there before."""
    before = set(run.glob("checkpoints/step*"))
    while not set(run.glob("checkpoints/step*")) - before:
        assert process.poll() is None, Path("log").read_text()
        time.sleep(0.01)


def live_workers(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    workers = []
    for member in family(process.pid):
        with suppress(psutil.NoSuchProcess):
            workers += [member] * "".join(member.cmdline()).startswith("ray::Worker")
    return workers


def kill(victim: str, process: subprocess.Popen[bytes], run: Path, rng: random.Random) -> str:
    """Returns what was hit."""
    if victim == "worker":
        while len(workers := live_workers(process)) < 2:  # the last one killed may not be back yet
            assert process.poll() is None, Path("log").read_text()
            time.sleep(0.1)
        rng.choice(workers).kill()
        return "a worker"
    members = family(process.pid)
    partial = run / "checkpoints"
    while victim == "saving" and not any(partial.glob(".step*.partial")):
        pass
    process.kill()
    process.wait()
    assert_gone(members)
    torn = list(partial.glob(".step*.partial"))
    return "the launcher, during a save" if torn else "the launcher"


def assert_gone(members: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 60
    while left := [member for member in members if is_alive(member)]:
        assert time.monotonic() < deadline, f"left behind: {left}"
        time.sleep(0.1)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start(*arguments: str) -> subprocess.Popen[bytes]:
    with Path("log").open("w") as log:
        process = subprocess.Popen([*RUN, *arguments], stdout=log, stderr=log)
    atexit.register(process.kill)  # the jobs are endless, and a check may fail
    return process


def check(run: Path) -> None:
    result, reports = result_of(run), rows(run)
    steps = result["steps"]
    assert (
        result["status"] == "finished" and steps["sampled"] == steps["trained"] + steps["dropped"] + steps["in_flight"]
    )
    marks = [0, *(row["env_steps"] for row in reports)]
    assert all(0 < after - before <= BATCH for before, after in pairwise(marks)), "a gap or a repeat"
    assert marks[-1] == result["env_steps"] and len(reports) == (run / "metrics.jsonl").read_text().count("\n")
    assert not list(run.rglob("*.partial"))


if __name__ == "__main__":
    rng, hits = random.Random(0), Counter[str]()
    with scratch():
        for index in range(KILLS // KILLS_PER_RUN):
            run = Path(f"run{index}")
            process = start(*JOBS[index % len(JOBS)], *COMMON, f"run_dir={run}")
            for _ in range(KILLS_PER_RUN):
                if process.poll() is not None:
                    process = start(f"resume={run}")
                wait_until_training(process, run)
                time.sleep(rng.uniform(0, 0.5))
                hits[kill(rng.choice(["worker", "launcher", "saving"]), process, run, rng)] += 1
            if process.poll() is None:  # it must get over its last dead worker by itself
                wait_until_training(process, run)
                members = family(process.pid)
                process.terminate()
                assert process.wait() == 143, Path("log").read_text()
                assert_gone(members)
            assert start(f"resume={run}", f"total_steps={rows(run)[-1]['env_steps'] + 10 * BATCH}").wait() == 0
            check(run)
        table(["SIGKILL sent to", "Times"], hits.items())
        print("Every run finished, with no gap or repeat in metrics.jsonl and no process left behind.")
