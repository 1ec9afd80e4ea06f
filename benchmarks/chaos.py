"""Strike 100 jobs with a signal at seeded moments, carry each on as pronk advises, and check that nothing is lost.

A strike's number is its seed, so `python benchmarks/chaos.py 17 42` repeats those two.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from signal import SIGHUP, SIGKILL, SIGTERM
from urllib.request import url2pathname

import psutil

from common import RUN, family, result_of, rows, scratch, table
from pronk.process import cores
from pronk.tracking.mlflow_store import import_mlflow

STRIKES = 100
BATCH = 2048
STEPS = 40_000
COMMON = [f"total_steps={STEPS}", "report.every_steps=1", "checkpoint.every_steps=4000", "eval.episodes=1"]
LOCAL = (["algo=ppo"], ["algo=ppg"], ["algo=impala", "collection=local_async"])
ON_RAY = (["algo=impala", "collection.workers=2"], ["algo=ppg", "collection=ray_sync", "collection.workers=2"])
SWEEPS = (["-m", "algo=ppo", "seed=0,1,2", "sweep.parallel=1"], ["-m", "algo=ppo", "seed=0,1,2"])
# For each moment: the jobs, the file that shows that it has come, and the most seconds to wait from then.
MOMENTS = {
    "start-up": ((*LOCAL, *ON_RAY, *SWEEPS), "log", 6.0),
    "the store's creation": ((*LOCAL, SWEEPS[0]), ".mlflow.db.making-*", 1.0),
    "the folder's creation": ((*LOCAL, *SWEEPS), "run", 0.02),
    "training": ((*LOCAL, *ON_RAY), "run/checkpoints/step-*", 0.3),
    "a save": ((*LOCAL, *ON_RAY), "run/checkpoints/.step-*.partial", 0.0),
    "the last upload": (LOCAL, "run/result.json", 0.15),
    "a sweep's jobs": (SWEEPS, "run/*/checkpoints/step-*", 2.5),
    "a sweep's uploads": (SWEEPS, "run/*/result.json", 0.15),
    "a sweep's report": (SWEEPS, "run/0002_*/result.json", 1.0),
    "a worker's rollout": (ON_RAY, "run/checkpoints/step-*", 0.0),
}


class Strike:
    def __init__(self, number: int) -> None:
        self.rng = random.Random(number)
        self.project = Path(str(number)).resolve()
        self.moment = list(MOMENTS)[number % len(MOMENTS)]
        self.at_worker = self.moment == "a worker's rollout"
        self.signal = SIGKILL if self.at_worker else (SIGKILL, SIGTERM, SIGKILL, SIGHUP)[number // len(MOMENTS) % 4]
        home = self.project if self.moment == "the store's creation" else self.project.parent
        self.uri, self.experiment, self.run = f"sqlite:///{home}/mlflow.db", f"strike {number}", self.project / "run"
        self.arguments = [*self.rng.choice(MOMENTS[self.moment][0]), *COMMON, "run_dir=run"]
        self.landed = False

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        variables = os.environ | {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_EXPERIMENT_NAME": self.experiment}
        with (self.project / "log").open("a") as log:
            return subprocess.Popen([*RUN, *arguments], cwd=self.project, env=variables, stdout=log, stderr=log)

    @property
    def runs(self) -> list[Path]:
        return sorted(self.run.glob("000*")) if "-m" in self.arguments else [self.run]

    def play(self) -> None:
        self.project.mkdir()
        status = self.hit()
        kept = {run: saved_rows(run) for run in self.runs}
        if self.signal != SIGKILL:
            assert all(kept[run] == rows(run) for run in self.runs), "a signal that can be caught lost steps"
        if status != 0:
            self.carry_on()
        for run in self.runs:
            check_folder(run, kept.get(run, []))
        self.check_mlflow()
        assert "Traceback" not in (self.project / "log").read_text()

    def hit(self) -> int:
        """Returns the job's exit status."""
        _, sign, seconds = MOMENTS[self.moment]
        process = self.start(*self.arguments)
        try:
            while process.poll() is None and not any(self.project.glob(sign)):
                time.sleep(0.0005)
            time.sleep(self.rng.uniform(0, seconds))
            self.landed = process.poll() is None
            if self.at_worker:
                self.rng.choice([one for one in family(process.pid) if is_worker(one)]).kill()
            else:
                process.send_signal(self.signal)
            members = family(process.pid)
            status = process.wait(180)
        finally:
            process.kill()
        assert status in ((0,) if self.at_worker else (0, -self.signal, 128 + self.signal)), f"exit status {status}"
        wait_until(lambda: not any(map(is_alive, members)), "a process was left behind")
        return status

    def carry_on(self) -> None:
        finished = (self.run / "result.json").exists() and result_of(self.run)["status"] == "finished"
        status = self.start(*(["upload", "run"] if finished else ["resume=run"])).wait()
        last_line = (self.project / "log").read_text().splitlines()[-1]
        if status == 2 and ("with the same command" in last_line or "has no run.json" in last_line):
            status = self.start(*self.arguments).wait()
        assert status == 0, f"the advised command's exit status is {status}"

    def check_mlflow(self) -> None:
        client = import_mlflow().MlflowClient(self.uri)
        found = client.search_runs([client.get_experiment_by_name(self.experiment).experiment_id])
        by_folder = {Path(one.data.tags["pronk.run_dir"]): one for one in found}
        assert len(found) == len(by_folder) and by_folder.keys() == {self.run, *self.runs}, "a run too many or too few"
        assert {one.info.status for one in found} == {"FINISHED"}, "a run was not closed"
        for run in self.runs:
            tracked = by_folder[run]
            points = {(one.step, one.value) for one in client.get_metric_history(tracked.info.run_id, "speed/updates")}
            assert points >= {(row["env_steps"], row["speed/updates"]) for row in rows(run)}, "a report is missing"
            files = Path(url2pathname(tracked.info.artifact_uri.removeprefix("file://")))
            for name in ("config.yaml", "result.json", "metrics.jsonl", "policy.pt"):
                assert (files / name).read_bytes() == (run / name).read_bytes(), f"{name} differs"
            assert result_of(run)["mlflow_run_id"] == tracked.info.run_id
            if run != self.run:
                assert tracked.data.tags["mlflow.parentRunId"] == by_folder[self.run].info.run_id


def saved_rows(run: Path) -> list[dict[str, float]]:
    """The reports up to the newest checkpoint."""
    steps = max((int(file.stem.removeprefix("step-")) for file in run.glob("checkpoints/step-*.pt")), default=0)
    return [row for row in rows(run) if row["env_steps"] <= steps]


def check_folder(run: Path, kept: list[dict[str, float]]) -> None:
    result = result_of(run)
    reports = rows(run)
    steps = result["steps"]
    assert result["status"] == "finished" and result["env_steps"] >= STEPS
    assert steps["sampled"] == steps["trained"] + steps["dropped"] + steps["in_flight"]
    marks = [0, *(row["env_steps"] for row in reports)]
    assert all(0 < after - before <= BATCH for before, after in pairwise(marks)), "a gap or a repeat"
    assert marks[-1] == result["env_steps"]
    assert reports == [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    # A run that goes on from its very last report adds its evaluation to that row.
    assert reports[: len(kept)][:-1] == kept[:-1], "steps that had been saved were taken again"
    assert not list(run.rglob("*.partial")), "a part of a file was left"


def is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        parent = process.parent()
        return process.cmdline()[-1:] == ["workers"] and parent is not None and parent.cmdline() == process.cmdline()
    return False


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, otherwise
        time.sleep(0.1)


def attempt(number: int) -> tuple[Strike, bool]:
    strike = Strike(number)
    try:
        strike.play()
    except Exception as error:
        log = (strike.project / "log").read_text()[-2000:]
        print(f"Strike {number}, {strike.signal.name} during {strike.moment}: {error!r}\n{log}", flush=True)
        return strike, False
    return strike, True


if __name__ == "__main__":
    with scratch(), ThreadPoolExecutor(min(cores(), 4)) as lanes:
        import_mlflow()
        outcomes = list(lanes.map(attempt, [*map(int, sys.argv[1:])] or range(STRIKES)))
    hits = Counter((strike.moment, strike.signal) for strike, _ in outcomes if strike.landed)
    signals = (SIGKILL, SIGTERM, SIGHUP)
    table(["During", *(one.name for one in signals)], ([m, *(hits[m, one] for one in signals)] for m in MOMENTS))
    whole = sum(passed for _, passed in outcomes)
    print(f"{hits.total()} of {len(outcomes)} strikes landed before the job's end. {whole} jobs lost nothing.")
    sys.exit(whole < len(outcomes))
