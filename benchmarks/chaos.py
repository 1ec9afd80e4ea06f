"""Strike 100 jobs, carry each on as pronk advises, and check that nothing is lost.

Strikes 0 to 69 are signals at seeded moments. The others are a full disk, or a folder with parts missing. A strike's
number is its seed, so `python benchmarks/chaos.py 17 42` repeats those two. To use two cores, run `--half 1` and
`--half 2` side by side.
"""

import argparse
import compileall
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from signal import SIGHUP, SIGKILL, SIGTERM
from typing import Any
from urllib.request import url2pathname

import psutil

from chaos_folders import STEPS, check_folder, contents, do_harm, saved_rows
from common import RUN, family, result_of, rows, scratch, table
from pronk import cli
from pronk.store.metrics import Row
from pronk.tracking.mlflow.mlflow_store import import_mlflow

STRIKES = 100
SIGNALS = 70  # of them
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
KINDS = {
    "run": ["algo=ppo"],
    "grid": ["-m", "algo=ppo", "seed=0,1", "sweep.parallel=1"],
    "search": ["-m", "algo=ppo", "algo.gamma=interval(0.9,0.99)", "sweep.trials=2", "sweep.parallel=1"],
    "population": ["-m", "algo=ppo", "+sweep=pbt", "sweep.population=2", "sweep.every_steps=2e4", "sweep.parallel=1"],
}
# The bytes past which no file grows: room for nothing, a few reports, a policy but no checkpoint, and all but MLflow's.
ROOMS = (0, 3000, 20_000, 80_000, 300_000)
# What may become of a folder's parts. Those whose names begin with ../ are the sweep's.
HARMS = (
    ("deleted", "checkpoints"),
    ("torn", "metrics.jsonl"),
    ("damaged", "the newest checkpoint"),
    ("deleted", "result.json"),
    ("damaged", "checkpoints/step-*"),
    ("deleted", "../search.log"),
    ("deleted", "config.yaml"),
    ("torn", "../search.log"),
    ("deleted", "the newest checkpoint"),
    ("deleted", "metrics.jsonl"),
)
# A signal strikes a process of its own. Other commands run in forks of one that has imported the libraries, once.
FORKS = multiprocessing.get_context("forkserver")
PRELOADED = ["pronk.commands.train", "pronk.engines.native", "pronk.backends.compiled", "pronk.analysis.reports.report"]


def command(arguments: list[str], project: Path, variables: dict[str, str], output: Any) -> None:
    os.chdir(project)
    os.environ.update(variables)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    sys.exit(cli.main(arguments))


class Strike:
    """What all kinds share: the job's folders, the advised command, and the checks."""

    def __init__(self, number: int, kind: str, how: str, job: list[str], own_store: bool = False) -> None:
        self.rng = random.Random(number)
        self.kind = kind
        self.how = how
        self.project = Path(str(number)).resolve()
        self.run = self.project / "run"
        self.log = self.project / "log"
        self.uri = f"sqlite:///{self.project if own_store else self.project.parent}/mlflow.db"
        self.experiment = f"strike {number}"
        self.variables = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_EXPERIMENT_NAME": self.experiment}
        self.arguments = [*job, *COMMON, "run_dir=run"]
        self.landed = False

    def play(self) -> None:
        raise NotImplementedError

    @property
    def runs(self) -> list[Path]:
        return sorted(self.run.glob("000*")) if "-m" in self.arguments else [self.run]

    def call(self, arguments: list[str], meanwhile: Callable[[Any], None] = lambda process: None) -> int | None:
        """Run a command to its end, and return its exit status. It prints to a pipe, which no full disk cuts."""
        reader, writer = FORKS.Pipe(duplex=False)
        process = FORKS.Process(target=command, args=(arguments, self.project, self.variables, writer))
        process.start()
        writer.close()
        with reader, self.log.open("a") as log, subprocess.Popen(["cat"], stdin=reader.fileno(), stdout=log):
            try:
                meanwhile(process)
                process.join(600)
            finally:
                process.kill()
        return process.exitcode

    def wait_for(self, sign: str, is_running: Callable[[], bool]) -> None:
        """Wait until a file is there. Only a save and the making of a folder are too brief for a slower look."""
        while is_running() and not any(self.project.glob(sign)):
            time.sleep(0.001 if sign == "run" or sign.endswith(".partial") else 0.005)

    def carry_on(self) -> None:
        finished = (self.run / "result.json").exists() and result_of(self.run)["status"] == "finished"
        status = self.call(["upload", "run"] if finished else ["resume=run"])
        last_line = self.log.read_text().splitlines()[-1]
        if status == 2 and ("with the same command" in last_line or "has no run.json" in last_line):
            status = self.call(self.arguments)
        assert status == 0, f"the advised command's exit status is {status}"

    def check(self, kept: dict[Path, list[Row]], whole_curves: bool = True) -> None:
        for run in self.runs:
            check_folder(run, kept.get(run, []), whole_curves and "+sweep=pbt" not in self.arguments)
        self.check_mlflow()
        assert "Traceback" not in self.log.read_text()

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


class Signal(Strike):
    def __init__(self, number: int) -> None:
        moment = list(MOMENTS)[number % len(MOMENTS)]
        self.at_worker = moment == "a worker's rollout"
        self.signal = SIGKILL if self.at_worker else (SIGKILL, SIGTERM, SIGKILL, SIGHUP)[number // len(MOMENTS) % 4]
        jobs, self.sign, self.seconds = MOMENTS[moment]
        job = random.Random(f"job {number}").choice(jobs)
        super().__init__(number, f"a signal during {moment}", self.signal.name, job, moment == "the store's creation")

    def play(self) -> None:
        status = self.hit()
        kept = {run: saved_rows(run) for run in self.runs}
        if self.signal != SIGKILL:
            assert all(kept[run] == rows(run) for run in self.runs), "a signal that can be caught lost steps"
        if status != 0:
            self.carry_on()
        self.check(kept)

    def hit(self) -> int:
        """Returns the job's exit status."""
        with self.log.open("a") as log:
            variables = os.environ | self.variables
            process = subprocess.Popen([*RUN, *self.arguments], cwd=self.project, env=variables, stdout=log, stderr=log)
        try:
            self.wait_for(self.sign, lambda: process.poll() is None)
            time.sleep(self.rng.uniform(0, self.seconds))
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


class FullDisk(Strike):
    """A limit on the size of files stands in for the disk. It cuts a write in the same way, and needs no root."""

    def __init__(self, number: int, kind: str, turn: int) -> None:
        self.room = ROOMS[turn % len(ROOMS)]
        self.on_resume = kind in ("run", "grid") and turn % 2 == 1
        how = f"files of {self.room:,} bytes" + ", as it is trained further" * self.on_resume
        super().__init__(number, f"a full disk in a {kind}", how, KINDS[kind])

    def play(self) -> None:
        further = ["resume=run", f"total_steps={2 * STEPS}"]
        assert not self.on_resume or self.call(self.arguments) == 0
        finished = {run: result_of(run) for run in self.runs} if self.on_resume else {}
        status = self.call(further if self.on_resume else self.arguments, self.fill)
        assert status in (0, 1, 2), f"exit status {status}"
        for run, result in finished.items():
            left = [result_of(one.parent) for one in run.glob("**/result.json")]
            assert result in left or any(one["env_steps"] >= 2 * STEPS and not one["error"] for one in left)
        if status == 0:
            assert all(result_of(run)["status"] == "finished" for run in self.runs), "exit status 0 hid a loss"
        kept = {run: saved_rows(run) for run in self.runs}
        if self.on_resume:
            assert self.call(further) == 0 and all(result_of(run)["env_steps"] >= 2 * STEPS for run in self.runs)
        else:
            self.carry_on()
        assert len(self.runs) == (2 if "-m" in self.arguments else 1), "a job is missing"
        self.check(kept)

    def fill(self, process: Any) -> None:
        job = f"run/000{self.rng.randrange(2)}_*" if "-m" in self.arguments else "run"
        sign = "earlier/step-*" if self.on_resume else self.rng.choice(["metrics.jsonl", "checkpoints/step-*"])
        self.wait_for(f"{job}/{sign}", process.is_alive)
        with suppress(psutil.NoSuchProcess):
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (self.room, self.room))
            self.landed = True


class MissingParts(Strike):
    """A finished job loses a part and is trained further, twice. pronk may refuse, if it then changes nothing."""

    def __init__(self, number: int, kind: str, turn: int) -> None:
        harms = [one for one in HARMS if kind == "search" or not one[1].startswith("../")]
        self.harms = [harms[(2 * turn + step) % len(harms)] for step in range(2)]
        how = f"{kind}: " + ", then ".join(f"{part} {harm}" for harm, part in self.harms)
        super().__init__(number, f"parts missing from a {'run' if kind == 'run' else 'sweep'}", how, KINDS[kind])

    def play(self) -> None:
        assert self.call(self.arguments) == 0
        self.landed = True
        for count, (harm, part) in enumerate(self.harms, 1):
            is_search = "sweep.trials=2" in self.arguments
            further = [
                "resume=run",
                f"sweep.trials={2 + count}" if is_search else f"total_steps={STEPS + 8000 * count}",
            ]
            run = self.rng.choice(self.runs)
            backup = shutil.copytree(self.run, self.project / f"backup {count}")
            do_harm(run, harm, part)
            before = contents(self.runs)
            reports = rows(run)[:-1]
            if (status := self.call(further)) == 2:
                assert contents(self.runs) == before, "a refusal changed a run"
                shutil.copytree(backup, self.run, dirs_exist_ok=True)
                status = self.call(further)
            assert status == 0, f"exit status {status}"
            if "+sweep=pbt" not in self.arguments:  # whose worst member is meant to be replaced
                left = [rows(one.parent)[: len(reports)] for one in run.glob("**/metrics.jsonl")]
                assert reports in left, "reports were lost"
                if harm != "torn" and "newest" in part and not is_search:
                    assert before[run / "policy.pt"] in map(Path.read_bytes, run.glob("earlier/*/policy.pt"))
        self.check({}, whole_curves=("deleted", "metrics.jsonl") not in self.harms)


def make_strike(number: int) -> Strike:
    if number < SIGNALS:
        return Signal(number)
    turn, place = divmod(number - SIGNALS, len(KINDS) + 2)
    if place < len(KINDS):
        return FullDisk(number, list(KINDS)[place], turn)
    sweep = ("grid", "population", "search", "search", "grid")[turn % 5]
    return MissingParts(number, "run" if place == len(KINDS) else sweep, turn)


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
    """Play one strike, and print a line about it."""
    strike = make_strike(number)
    strike.project.mkdir()
    started = time.monotonic()
    failure = ""
    try:
        strike.play()
    except Exception:  # a strike that goes wrong in any way has failed, and the others go on
        log = strike.log.read_text()[-2000:] if strike.log.exists() else ""
        failure = f"FAILED\n{traceback.format_exc(-2)}{log}"
    outcome = failure or "nothing lost" + ", though it came after the job's end" * (not strike.landed)
    print(f"Strike {number}, {strike.kind} ({strike.how}), {time.monotonic() - started:.0f} s: {outcome}", flush=True)
    return strike, not failure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(STRIKES), help="default: all")
    parser.add_argument("--half", type=int, choices=(1, 2), help="only that half of them")
    options = parser.parse_args()
    numbers = [one for one in options.numbers if options.half in (None, 1 + (one + one // 10) % 2)]
    compileall.compile_dir(Path(cli.__file__).parent, quiet=1)  # or each process may compile the sources again
    with scratch():
        import_mlflow()  # which sets its environment variables, for the forks too
        FORKS.set_forkserver_preload([*PRELOADED, "mlflow.store.tracking.sqlalchemy_store", "mlflow.pyfunc"])
        outcomes = [*map(attempt, numbers)]
    landed = Counter(strike.kind for strike, _ in outcomes if strike.landed)
    whole = Counter(strike.kind for strike, passed in outcomes if passed)
    kinds = Counter(strike.kind for strike, _ in outcomes)
    print()
    table(["Kind", "Strikes", "Landed", "Lost nothing"], ([one, kinds[one], landed[one], whole[one]] for one in kinds))
    print(f"{landed.total()} of {len(outcomes)} strikes landed before the job's end. {whole.total()} lost nothing.")
    sys.exit(whole.total() < len(outcomes))
