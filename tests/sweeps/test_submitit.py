"""Sweeps through Hydra's submitit launcher. Where there is a Slurm that takes jobs, they also run on that."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, result_of, rows, spawned, wait_for
from pronk.errors import Refused
from pronk.store.folder import Folder

JOB = [*QUIET, *LOCAL, *SMALL]
# It waits at its 300th step for as long as a file is there, so that a test can act in mid-run.
GATED = """
import logging, os, time, toys
class Gated(toys.Lucky):
    def __init__(self, crash=False, api_key=None):
        super().__init__(0)
        self.steps = 0
        self.crash = crash
    def step(self, action):
        self.steps += 1
        if self.crash and self.steps == 50:
            os.abort()
        if self.steps == 50 and os.path.exists("gate"):
            logging.getLogger("pronk").warning("at the gate")
            open(f"waits-{os.getpid()}", "w").close()
            while os.path.exists("gate"):
                time.sleep(0.02)
        return super().step(action)
"""
HAS_SLURM = pytest.mark.skipif(
    not os.environ.get("PRONK_TEST_SLURM"), reason="PRONK_TEST_SLURM=1 lets it send jobs to this machine's Slurm"
)
LAUNCHERS = ["submitit_local", pytest.param("submitit_slurm", marks=HAS_SLURM)]


@pytest.fixture
def gated():
    Path("gated.py").write_text(GATED)
    Path("gate").touch()
    return ["-m", *JOB, "env.id=gated:Gated", "report.progress=true", "run_dir=sweep"]


def waiting(count):
    wait_for(lambda: len(list(Path().glob("waits-*"))) == count)
    return [psutil.Process(int(file.name.partition("-")[2])) for file in Path().glob("waits-*")]


@pytest.mark.full
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_jobs_go_out_and_give_the_weights_and_the_verdict_that_they_give_here(launcher, store):
    grid = {"algo.lr": [1e-5, 1e-3]}
    tracked = store.overrides if launcher == "submitit_local" else []
    here = pronk.sweep([*JOB, "run_dir=here", "sweep.parallel=1"], grid)
    away = pronk.sweep([*JOB, *tracked, "run_dir=away", f"hydra/launcher={launcher}"], grid)
    assert away.verdict == here.verdict
    weights = [[result_of(job.path)["weights_sha256"] for job in Folder.open(one).jobs] for one in ("here", "away")]
    assert weights[0] == weights[1]
    assert len(list(Path("away/.submitit").glob("*/*_log.out"))) == 2
    assert not tracked or [run.info.status for run in store.runs()] == ["FINISHED"] * 3


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.full
def test_a_preempted_job_saves_and_resumes_and_no_file_has_its_secret(launcher, gated):
    with spawned(*gated, f"hydra/launcher={launcher}", "seed=0,1", "env.kwargs.api_key=hunter2hunter2") as process:
        for job, number in zip(waiting(2), (signal.SIGUSR2, signal.SIGTERM), strict=True):
            job.send_signal(number)
        Path("gate").unlink()
        printed = process.communicate(timeout=200)[0]
    assert process.returncode == 0 and printed.count("will be resumed") == 2, printed
    for job in Folder.open("sweep").jobs:
        steps = [row["env_steps"] for row in rows(job.path)]
        assert steps == sorted(set(steps)) and result_of(job.path)["status"] == "finished"
        assert len(list(job.path.glob("checkpoints/step-*"))) == 2
    assert not [file for file in Path("sweep").rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.full
def test_ctrl_c_saves_the_jobs_and_a_resume_uses_the_same_launcher(launcher, gated):
    with spawned(*gated, f"hydra/launcher={launcher}", "seed=0,1", "total_steps=1e9") as process:
        jobs = waiting(2)
        Path("gate").unlink()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(100) == 128 + signal.SIGINT
    assert not psutil.wait_procs(jobs, 10)[1]
    assert all(list(job.path.glob("checkpoints/step-*")) for job in Folder.open("sweep").jobs)
    with spawned("resume=sweep", "stop.seconds=0.1", "hydra.launcher.timeout_min=7") as process:
        printed = process.communicate(timeout=200)[0]
    assert process.returncode == 0 and "at a time, through" in printed, printed
    assert Folder.open("sweep").manifest["sweep"]["launcher"]["timeout_min"] == 7


@pytest.mark.full
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_job_that_dies_costs_no_other_and_names_its_log(launcher, gated):
    Path("gate").unlink()
    with spawned(*gated, f"hydra/launcher={launcher}", "env.kwargs.crash=true,false") as process:
        printed = process.communicate(timeout=280)[0]
    assert process.returncode == 1 and "_log.err" in printed
    assert [result_of(job.path)["failure"] for job in Folder.open("sweep").jobs] == ["lost", None]


@HAS_SLURM
def test_slurm_may_requeue_or_cancel_a_job_and_a_second_launch_waits_for_the_first(gated):
    with spawned(*gated, "hydra/launcher=submitit_slurm", "seed=0,1") as process:
        waiting(2)
        process.kill()
    first, second = Folder.open("sweep").manifest["submitted"]
    with pytest.raises(Refused, match=r"scancel|in use"):
        pronk.sweep(["resume=sweep"])
    subprocess.run(["scancel", first, second], check=True)
    Path("gate").unlink()
    wait_for(lambda: not subprocess.run(["squeue", "--me", "--noheader"], capture_output=True).stdout)
    for file in Path().glob("waits-*"):
        file.unlink()
    Path("gate").touch()
    with spawned("resume=sweep", "total_steps=3000") as process:
        waiting(2)
        first, second = Folder.open("sweep").manifest["submitted"]
        subprocess.run(["scontrol", "requeue", first], check=True)
        subprocess.run(["scancel", second], check=True)
        Path("gate").unlink()
        printed = process.communicate(timeout=250)[0]
    assert [job.outcome() for job in Folder.open("sweep").jobs] == ["finished", "killed"], printed
    assert process.returncode == 1 and "will be resumed" not in printed


@pytest.mark.full
def test_a_job_that_is_sent_again_has_its_overrides_once_and_its_warnings_are_shown(gated):
    Path("gate").unlink()
    pronk.sweep([*gated[1:], "env.kwargs.crash=false"], {"seed": [0]})
    Path("gate").touch()
    changes = ["total_steps=3000", "~env.kwargs.crash", "checkpoint.keep=1"]
    with spawned("resume=sweep", "hydra/launcher=submitit_local", *changes) as process:
        waiting(1)[0].send_signal(signal.SIGUSR2)
        Path("gate").unlink()
        printed = process.communicate(timeout=200)[0]
    assert process.returncode == 0 and "will be resumed" in printed and "warning: at the gate" in printed, printed


def test_no_job_is_sent_to_a_slurm_that_does_not_answer_and_the_login_node_is_not_judged(monkeypatch):
    Path("bin").mkdir()
    for command in ("sbatch", "srun", "squeue", "scancel"):
        Path("bin", command).write_text(f"#!/bin/sh\necho {command} is down >&2; exit 1")
        Path("bin", command).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    large = ["algo=dqn", "pipeline=transitions", "pipeline.capacity=1e11", "device=cuda"]
    with pytest.raises(Refused, match="squeue has failed: squeue is down"):
        pronk.sweep([*JOB, *large, "hydra/launcher=submitit_slurm"], {"seed": [0]})


def test_a_file_may_choose_the_launcher_and_a_single_job_then_runs_here(capsys):
    Path("conf/hydra/launcher").mkdir(parents=True)
    Path("conf/hydra/launcher/lab.yaml").write_text("defaults: [submitit_slurm]\npartition: short\n")
    Path("experiments").mkdir()
    Path("experiments/far.yaml").write_text(
        "defaults:\n  - override /hydra/launcher: lab\nhydra:\n  launcher:\n    timeout_min: 5\n"
    )
    plan = pronk.commands.launch.interpret(["+experiment=far", "hydra.launcher.mem_gb=2"], True, [])
    settings = plan.launcher.resolved(Path("/sweep"))
    assert (settings["partition"], settings["timeout_min"], settings["mem_gb"]) == ("short", 5, 2)
    assert settings["submitit_folder"] == "/sweep/.submitit/%j"
    assert pronk.train([*JOB, "+experiment=far"]).status == "finished"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("hydra/launcher=submitit_slurm tracking.enabled=true", "cannot share one SQLite file.*tracking.uri.*upload"),
        ("hydra/launcher=submitit_slurm", "needs Slurm.*submitit_local"),
        ("hydra/launcher=submitit_slurm hydra.launcher.partiton=a", "Did you mean hydra.launcher.partition"),
        ("hydra/launcher=submitit_slurm hydra.launcher.timeout_min=soon", "hydra.launcher.timeout_min"),
        ("hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "must be 1"),
        ("hydra/launcher=submitit_local,submitit_slurm", "takes one value"),
        ("hydra/launcher=submitit_slurm hydra.launcher.setup=['X=postgresql://me:hunter2@db/x']", "has a secret"),
        ("hydra.launcher.partition=a", "Add hydra/launcher=submitit_slurm"),
        ("hydra.launcher=submitit_slurm", "write hydra/launcher=submitit_slurm"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(overrides, cause, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda command: None)
    with pytest.raises(Refused, match=cause):
        pronk.sweep([*JOB, *overrides.split()], {"seed": [0, 1]})
    assert not list(Path().iterdir())


def test_a_launcher_that_is_typed_for_a_single_job_is_refused():
    with pytest.raises(Refused, match="Add -m"):
        pronk.train([*JOB, "hydra/launcher=submitit_local"])
