"""Tests share one embedded Ray, which the first job that needs it starts, and one MLflow store."""

import logging
import os
import shutil
import signal
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from helpers import ROOT, Store
from pronk.config.compose import Composer
from pronk.system.platforms import HANG_UP

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")

if HANG_UP and signal.getsignal(HANG_UP) == signal.SIG_IGN:  # under nohup: jobs would inherit that, but not a handler
    signal.signal(HANG_UP, lambda *_: None)


torch.set_num_threads(1)  # Two processes share the cores, and a thread that waits for one spins.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a `sampled` test's cases, all but the first of every so many count as `full`."""
    seen = Counter()
    for item in items:
        if (mark := item.get_closest_marker("sampled")) and not item.get_closest_marker("full"):
            if seen[item.function] % mark.kwargs["every"]:
                item.add_marker("full")
            seen[item.function] += 1


@pytest.fixture(autouse=True)
def launch_folder(tmp_path, monkeypatch):
    """Each test launches from an empty folder, and leaves the logger as `cli.main` found it."""
    monkeypatch.chdir(tmp_path)
    for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "RAY_ADDRESS"):  # MLflow itself sets the first
        os.environ.pop(variable, None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(logging.getLogger("pronk"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("pronk"), "propagate", True)
    return tmp_path


@pytest.fixture(scope="session", autouse=True)
def merged_once():
    """Jobs with no config files of their own share Hydra's merging, which takes as long as a short job's training."""
    merged = {}
    usual = Composer.__init__

    def sharing(self, config_dirs=(), *others):
        usual(self, config_dirs, *others)
        if not any(Path(folder).exists() for folder in (*config_dirs, "conf", "experiments")):
            self._merged = merged

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Composer, "__init__", sharing)
        yield


@pytest.fixture
def examples(launch_folder):
    shutil.copytree(ROOT / "examples", launch_folder, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def store_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def store(store_uri):
    """An experiment of the test's own in the shared store."""
    return Store(store_uri)


@pytest.fixture(scope="module")
def player():
    from pronk.compiler.play.player import CpuPlayer

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with closing(CpuPlayer(3)) as three_threads:
        yield three_threads
    torch.set_num_threads(threads)
