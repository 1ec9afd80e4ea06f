"""`pronk.train` leaves a user's process as it found it."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import SMALL, child_environment, needs_rllib

# In a process of its own, where nothing has yet started Ray or imported MLflow.
SCRIPT = """
import ctypes, os, random, signal, sys
import numpy as np, threadpoolctl, torch

class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena ordblks smblks hblks hblkhd a b c d e".split()]

def big_blocks_are_mapped():
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2"):
        return True
    libc.mallinfo2.restype = Usage
    before, block = libc.mallinfo2().hblkhd, bytes(200_000_000)
    return libc.mallinfo2().hblkhd - before >= len(block)

def state():
    return {
        "variables": dict(os.environ),
        "path": list(sys.path),
        "threads": (torch.get_num_threads(), [one["num_threads"] for one in pools.info()]),
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "other": (os.getcwd(), sys.excepthook, torch.are_deterministic_algorithms_enabled()),
    }

import pronk

class Looks(pronk.Callback):
    def on_report(self, metrics, run):
        assert big_blocks_are_mapped()

signal.signal(signal.SIGTERM, lambda *_: print("mine"))
torch.set_num_threads(3)
pools = threadpoolctl.ThreadpoolController()
before = state()
for job in sys.argv[1:]:
    try:
        print(pronk.train(job.split(), Looks()).status)
    except pronk.Refused:
        print("refused")
    assert state() == before, (job, [(before[key], value) for key, value in state().items() if value != before[key]])
signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.parametrize("engine", ["native", pytest.param("rllib", marks=[pytest.mark.full, needs_rllib])])
def test_the_process_is_as_it_was_after_each_job(engine, store):
    Path("script").mkdir()
    Path("script/main.py").write_text(SCRIPT)
    common = " ".join([*SMALL, *store.overrides, "report.progress=false", f"engine={engine}"])
    jobs = ["algo=impala model.hidden=[400,400]", "algo=impala seed=1", "algo=ppo", "algo.lr=fast"]
    command = [sys.executable, "script/main.py", *(f"{common} {job}" for job in jobs)]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["finished"] * 3 + ["refused", "mine"], done.stderr[-3000:]
