"""What `pronk tune` and the summary's advice choose. How much faster that is, `benchmarks/speed.py tuning` times."""

from pathlib import Path

import pytest

from helpers import SMALL, configure
from pronk.cli import main
from pronk.diagnostics.bottleneck import explain
from pronk.sweeps import tuning
from pronk.system.process import CORES_VARIABLE
from toys import trouble


@pytest.mark.full
def test_an_env_that_waits_gets_more_workers_than_cores_and_no_lag(monkeypatch, capsys):
    monkeypatch.setenv(CORES_VARIABLE, "1")
    monkeypatch.setattr(tuning, "TIMED", 0.5)
    job = ["algo=ppo", *SMALL, "collection.rollout_length=2", "device=cpu", trouble("slow", at=1, seconds=0.02)]
    assert main(["tune", *job]) == 0
    *table, last = capsys.readouterr().out.splitlines()
    tuned = configure(*job, *last.split()).collection
    assert tuned.workers >= 4 and tuned.fixed_lag == 0 and "mostly waiting" in table[0]
    assert any("yes: lag" in row and "fixed_lag=null" in row for row in table)
    assert not Path("outputs").exists() and not Path("mlflow.db").exists()


def test_tune_takes_one_job(capsys):
    assert main(["tune", "+sweep"]) == 2 and "takes no sweep" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("job", "step", "busy", "advice"),
    [
        ("algo=impala", 2e-3, 0.05, "collection.workers=8"),
        ("algo=ppo", 2e-3, 0.04, "collection=local_async collection.fixed_lag=0 collection.workers=16"),
        ("collection=local_async collection.workers=8", 2e-3, 0.15, "collection.workers=32"),
        ("collection=local_async collection.workers=64", 1.0, 0.01, "collection.workers=128 collection.num_envs=128"),
        ("collection=local_async collection.workers=16", 2e-3, 0.6, ""),
        ("collection=ray_async collection.workers=8", 2e-3, 0.05, ""),
        ("collection=ray_async collection.workers=8", 2e-3, 0.25, ""),
        ("algo=ppo", 2e-5, 1.0, "collection=ray_sync collection.workers=2"),
        ("algo=impala", 2e-6, 1.0, "collection.num_envs=128"),
    ],
)
def test_advice_tells_an_env_that_waits_from_one_that_computes(job, step, busy, advice, monkeypatch):
    monkeypatch.setenv(CORES_VARIABLE, "2")
    seconds = {"env": 1.0, "act": 0.0, "collect_cpu": busy, "load": 0.0, "update": 0.0}
    _, said = explain(configure(*job.split()), seconds, 1.0, round(1 / step))
    assert " ".join(word.rstrip(".,") for word in said.split() if "=" in word) == advice
