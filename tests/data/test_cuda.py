"""These need neither Ray nor MLflow: run them with `pytest --noconftest tests/data/test_cuda.py`."""

import dataclasses
import itertools
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

from pronk.backends.optimizer import StepSettings
from pronk.collection.ledger import Ledger
from pronk.collection.runner import Runner
from pronk.commands import launch
from pronk.data.loader import Loader
from pronk.data.threaded import Threaded
from pronk.engines.base import build_policies
from pronk.learners.loop import adopt_policies
from pronk.learners.schemes.single import Single
from pronk.runs.preflight.job import prepare
from pronk.store import archive

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# Each also runs on the CPU, so that the tests themselves stay in working order.
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_CUDA)])


def build(device, *overrides, acting="cpu"):
    config = launch.interpret(["env.id=toys:Shapes-v0", "env.kwargs.obs=mixed", *overrides], False, [])
    job, scheme = prepare(config), Single()
    policies = build_policies(job, scheme, torch.device(device), None)
    adopt_policies(policies, scheme, None)
    with closing(Runner(dataclasses.replace(job.plan, envs=8, length=8, device=acting), 0)) as runner:
        return policies, scheme, [runner.rollout(policies.snapshot()) for _ in range(6)]


def test_batches_are_exact_while_copies_overlap_with_work(device):
    _, _, rollouts = build(device)
    groups = [[rollouts[i % 6], rollouts[(5 * i + 1) % 6]] for i in range(60)]
    loader, work = (
        Loader(torch.device(device), Ledger()),
        torch.ones((2048 if device == "cuda" and torch.version.cuda else 8,) * 2, device=device),
    )
    stage, copies = Threaded(iter(groups), loader, name="test", size=2, threads=2), []
    for batch in map(loader.hand_over, stage):
        for _ in range(4):
            work = work @ work / len(work)  # keeps the learner's stream behind the loaders'
        copies.append(batch.columns["default"].map(torch.clone))
    for copy, group in zip(copies, groups, strict=True):
        sources = (rollout.columns["default"] for rollout in group)
        copy.map(
            lambda tensor, *arrays: np.testing.assert_array_equal(tensor.cpu(), np.concatenate(arrays, 1)), *sources
        )


@pytest.mark.parametrize(
    ("algo", "precision"),
    [
        pytest.param(*pair, marks=() if pair in (("ppo", "fp32"), ("impala", "bf16")) else pytest.mark.full)
        for pair in itertools.product(["impala", "appo", "ppo", "ppg"], ["fp32", "bf16"])
    ],
)
def test_an_update_changes_the_weights(device, algo, precision):
    policies, scheme, rollouts = build(device, f"algo={algo}", f"engine.precision={precision}", acting=device)
    trainer, loader = policies.trainers["default"], Loader(torch.device(device), Ledger())
    before = trainer.policy.flat_weights()
    for loss in trainer.algorithm.losses(loader.hand_over(loader(rollouts)).columns["default"]):
        gradient = scheme.flat["default"].backward(loss)
        scheme.step("default", gradient, loss.steps, StepSettings(loss.optimizer, 1e-3, 0.9, 0.999, 1e-5, 0.5))
    trainer.changed()
    assert (trainer.weights() != before).any()  # which raises if they are not finite


@pytest.mark.full
def test_a_checkpoint_loads_where_there_is_no_cuda(device, tmp_path):
    policies, _, _ = build(device)
    archive.write(tmp_path / "policy.pt", {"policies": policies.state_dict()})
    code = f"import pronk; print(pronk.load_policy({str(tmp_path / 'policy.pt')!r}).network.flat_weights().sum())"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.run(
        [sys.executable, "-c", code], env=hidden, capture_output=True, text=True, check=True
    ).stdout
    assert float(printed) == pytest.approx(policies.snapshot().weights["default"].sum())
