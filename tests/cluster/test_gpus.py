"""The CUDA path under `support/pretend_cuda`, which finds misplaced tensors and counts waits, but shows no speed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import LOCAL, QUIET, ROOT, SMALL, child_environment
from pronk.process import cores

pytestmark = pytest.mark.skipif(torch.cuda.is_available() or cores() < 2, reason="needs two cores, and no real GPU")


def pretending(gpus, *command):
    paths = os.pathsep.join(str(ROOT / path) for path in ("tests/support/pretend_cuda", "tests/support"))
    variables = child_environment(PYTHONPATH=paths, PRETEND_CUDA=str(gpus))
    done = subprocess.run([sys.executable, *command], env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.full
def test_training_resuming_and_sharing_out_two_gpus():
    assert "all done" in pretending(2, Path(__file__).with_name("on_pretend_gpus.py"))


def test_the_loader_and_the_checkpoints():
    tests = ROOT / "tests/pipeline/test_cuda.py"
    printed = pretending(
        1, "-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", "-k", "not cpu and not bf16", tests
    )
    assert "6 passed" in printed and "skipped" not in printed


def test_one_gpu_does_not_narrow_a_sweep_of_small_models():
    logged = "pipeline.stages=[{_target_:extensions.log_gpu,path:gpus.log}]"
    job = ["-m", "seed=0,1", *QUIET, *LOCAL, *SMALL, "device=auto", "report.progress=true", logged]
    assert "2 at a time" in pretending(1, ROOT / "run.py", *job)
    assert Path("gpus.log").read_text().split() == ["cuda:0@0"] * 2
