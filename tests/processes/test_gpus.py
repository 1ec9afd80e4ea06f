"""The CUDA path under `support/pretend_cuda`, which finds misplaced tensors and counts waits, but shows no speed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import LOCAL, QUIET, ROOT, SMALL, child_environment
from pronk.system.process import cores

pytestmark = pytest.mark.skipif(torch.cuda.is_available() or cores() < 2, reason="needs two cores, and no real GPU")


LARGE = "model.hidden=[1024,1024]"


def pretending(gpus, *command, status=0, **more):
    paths = os.pathsep.join(str(ROOT / path) for path in ("tests/support/pretend_cuda", "tests/support", "benchmarks"))
    variables = child_environment(PYTHONPATH=paths, PRETEND_CUDA=str(gpus), **more)
    done = subprocess.run([sys.executable, *command], env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


@pytest.mark.full
def test_training_resuming_and_sharing_out_two_gpus():
    assert "all done" in pretending(2, Path(__file__).with_name("on_pretend_gpus.py"))


def test_the_choice_of_device_and_a_metric_on_the_host():
    printed = pretending(1, Path(__file__).with_name("on_pretend_gpus.py"), "a_metric", "auto")
    assert all(word in printed for word in ("a_metric", "auto_takes", "all done"))


@pytest.mark.full
def test_the_loader_and_the_checkpoints():
    tests = ROOT / "tests/data/test_cuda.py"
    printed = pretending(
        1, "-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", "-k", "not cpu and not bf16", tests
    )
    assert "6 passed" in printed and "skipped" not in printed


@pytest.mark.full
def test_batched_envs():
    tests = ROOT / "tests/envs/test_batched.py"
    printed = pretending(1, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cuda or the_device", tests)
    assert "18 passed" in printed and "skipped" not in printed


@pytest.mark.full
def test_replayed_algorithms_metrics_and_the_choice_of_device():
    printed = pretending(1, Path(__file__).with_name("on_pretend_gpus.py"), "dqn", "a_metric", "a_loss", "auto")
    assert all(word in printed for word in ("dqn_stores", "dqn_and", "a_metric", "a_loss", "auto_takes", "all done"))


@pytest.mark.full
@pytest.mark.parametrize(
    ("job", "variables", "width", "device"),
    [
        ("device=auto", {}, 2, "cpu@"),
        ("device=cuda", {"PRETEND_CUDA_GIB": "1.45"}, 2, "cuda:0@0"),
        (f"device=auto {LARGE} total_steps=64", {"PRETEND_CUDA_GIB": "1.45"}, 1, "cuda:0@None"),
        (f"device=auto {LARGE}", {"PRETEND_CUDA_OLD": "1"}, 2, "cpu@"),
        (f"device=auto {LARGE}", {"PRETEND_CUDA_APPLE": "1"}, 2, "cpu@"),
    ],
)
def test_a_sweeps_jobs_share_a_gpu_as_far_as_they_need_it_and_it_holds_them(job, variables, width, device):
    logged = "pipeline.stages=[{_target_:extensions.log_gpu,path:gpus.log}]"
    sweep = ["-m", "seed=0,1", *QUIET, *LOCAL, *SMALL, *job.split(), "report.progress=true", logged]
    assert f"{width} at a time" in pretending(1, ROOT / "run.py", *sweep, **variables)
    assert Path("gpus.log").read_text().split() == [device] * 2


@pytest.mark.full
def test_a_gpu_that_is_too_old_for_torch_costs_one_line():
    job = [ROOT / "run.py", *QUIET, *LOCAL, *SMALL, LARGE, "total_steps=64", "eval.episodes=0"]
    (line,) = pretending(1, *job, "device=auto", PRETEND_CUDA_OLD="1").splitlines()
    assert "runs on the CPU" in line and "no kernel image" in line
    assert "no kernel image" in pretending(1, *job, "device=cuda", status=2, PRETEND_CUDA_OLD="1")
