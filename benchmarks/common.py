"""What the benchmarks share: running jobs, reading what they logged, and printing Markdown tables."""

import json
import logging
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import pronk
from pronk.store.metrics import Row, read_rows
from pronk.system import heap
from pronk.system.process import cores

ROOT = Path(__file__).resolve().parents[1]
RUN = [sys.executable, str(ROOT / "run.py")]
UNTRACKED = ["tracking.enabled=false", "report.progress=false"]
ENDLESS = ["total_steps=1e12", "eval.episodes=0"]


@contextmanager
def scratch() -> Iterator[None]:
    """Launch from a folder that is removed afterwards, and say what machine this is."""
    cpu = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "ray", "gymnasium"))
    print(f"{cores()} cores of {cpu}; Python {platform.python_version()}, {versions}\n", flush=True)
    heap.claim()  # as the command line does
    logging.getLogger("pronk").setLevel(logging.ERROR)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def checked_out(commit: str) -> Path:
    """The project as it was, in the launch folder."""
    archive = subprocess.run(["git", "archive", "--prefix=earlier/", commit], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
    return Path("earlier").resolve()


def train(*overrides: str, callback: pronk.Callback | None = None) -> pronk.Result:
    return pronk.train([*UNTRACKED, *overrides], callback)


def rows(run_dir: Path | str) -> list[Row]:
    return [row for _, row in read_rows(Path(run_dir))]


def result_of(run_dir: Path | str) -> dict[str, Any]:
    return json.loads(Path(run_dir, "result.json").read_text())


class Window(pronk.Callback):
    """Stops a run some seconds after its first report. `speed` covers that time, and so leaves out warming up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.speed = 0.0
        self._first: Mapping[str, float] = {}

    def on_report(self, metrics: Mapping[str, float], run: Any) -> None:
        self._first = self._first or metrics
        seconds = metrics["train_seconds"] - self._first["train_seconds"]
        if seconds >= self._seconds and not self.speed:
            self.speed = (metrics["env_steps"] - self._first["env_steps"]) / seconds
            run.stop()


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def memory(pid: int) -> float:
    """MB of a process and its descendants. Pages that they share count once (PSS, on Linux)."""
    total = 0
    for process in family(pid):
        with suppress(psutil.Error):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.uss)
    return total / 1e6


def peak_memory(arguments: Sequence[str], run_dir: str, tree: Path = ROOT) -> float:
    """Run a job as a process of its own, and sample its memory once it is training."""
    process = subprocess.Popen(
        [sys.executable, tree / "run.py", *arguments, f"run_dir={run_dir}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    peak = 0.0
    metrics = Path(run_dir, "metrics.jsonl")
    while process.poll() is None:
        if metrics.exists() and metrics.stat().st_size:
            peak = max(peak, memory(process.pid))
        time.sleep(0.25)
    if process.returncode:
        raise RuntimeError(process.communicate()[1].decode())
    return peak


def table(header: Sequence[str], body: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is known."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in body:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)
