"""Whatever a step does in Python, the compiled back end gives torch's answer: from a tape, or else on torch."""

import dataclasses
import importlib
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import habits
import pronk
from cases import Case, Side, random_batch
from helpers import checkpoint, quick, rows
from pronk.backends.compiled import replay
from pronk.backends.compiled.graph import GraphPlayer
from pronk.backends.compiled.watch import Watch
from pronk.cli import main
from pronk.errors import NotFinite

CASE = Case(changes={"epochs": 2, "minibatch_size": 24}, hidden=(8,))  # the last minibatch is smaller
RECORDED = "Scheduled Annealed Cosine Attribute Global Closure Array NewTensor Mode TorchNoise RunningMean Counts Lazy"
RECORDED += " CountsLate Clipped Wraps NewBuffer Elapsed TensorRate DictAttribute Catches Library"
LEFT_TO_TORCH = "Item Branch Numpy Listed Masked NumpyNoise PythonNoise OwnGenerator Clock Ticks Rebinds Remembers"
LEFT_TO_TORCH += " Converts BitLength Aliases NewGenerator Resizes"


def learned(kind, player, updates):
    side = Side(CASE, player, kind=kind, required=False)
    batch = random_batch(side.policy, CASE.shape, 0)
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    metrics = []
    for update in range(updates):
        side.algorithm.env_steps = 64 * update
        side.algorithm.between_updates(update)
        metrics.append(side.learn(batch)[0])
    return side, metrics


def assert_as_on_torch(kind, player, updates=8):
    (reference, expected), (compiled, metrics) = (learned(kind, one, updates) for one in (None, player))
    assert metrics == [pytest.approx(one, rel=2e-3, abs=1e-4) for one in expected]
    torch.testing.assert_close(compiled.flat.weights, reference.flat.weights, atol=1e-4, rtol=1e-4)
    for name in {"calls", "seen", "history", "running"} & vars(reference.algorithm).keys():
        ours, theirs = (vars(side.algorithm)[name] for side in (compiled, reference))
        assert ours == theirs or ours.item() == pytest.approx(theirs.item(), rel=1e-4)
        assert "Live" not in str([type(one) for one in ours] if isinstance(ours, list) else type(ours))
    return compiled.backend


@pytest.mark.parametrize("as_graph", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", RECORDED.split())
def test_a_step_that_is_recorded(name, as_graph, player):
    backend = assert_as_on_torch(getattr(habits, name), GraphPlayer(player.device) if as_graph else player)
    assert backend.obstacle is None and any(one.runs > 1 for each in backend._replays.values() for one in each)


@pytest.mark.parametrize("name", LEFT_TO_TORCH.split())
def test_a_step_that_is_left_to_torch_has_its_line_named(name, player):
    backend = assert_as_on_torch(getattr(habits, name), player, updates=24 if name == "Converts" else 4)
    file, line = re.match(r"(.*):(\d+) ", backend.obstacle).groups()
    assert Path(file).read_text().splitlines()[int(line) - 1].endswith("# here"), backend.obstacle


@pytest.mark.parametrize("name", ["Cosine", "Attribute", "Global", "Counts"])
def test_a_number_that_keeps_changing_needs_no_new_tapes(name, player):
    side, _ = learned(getattr(habits, name), player, 30)
    assert side.backend.obstacle is None and max(side.backend._recordings.values()) <= 5


def test_a_change_that_cannot_be_watched_is_found_by_the_next_check(player, monkeypatch):
    class Hidden(habits.Extra):
        def between_updates(self, update):
            monkeypatch.setattr(pronk.returns, "hidden", float(update > 1), raising=False)

        def extra(self, values, rows):
            return values.mean() * (1 + pronk.returns.hidden)

    monkeypatch.setattr(replay, "FIRST_CHECK", 6)
    assert "cannot be watched" in learned(Hidden, player, 9)[0].backend.obstacle


def test_an_optimiser_of_the_algorithms_own_gets_its_gradients(player):
    assert "an optimiser of" in assert_as_on_torch(habits.OwnOptimizer, player, 4).obstacle


def test_new_settings_are_followed(player):
    class Changed(habits.Scheduled):
        def between_updates(self, update):
            self.settings = dataclasses.replace(self.settings, clip=0.2 if update < 2 else 1e-4, value_coeff=update)

    assert assert_as_on_torch(Changed, player, 4).obstacle is None


def test_the_summary_names_the_line_and_compiled_refuses_the_job(capsys):
    job = ["algo=ppo", "algo._target_=habits:Item"]
    result = quick(*job)
    assert result.backend == "torch" and re.search(r"habits\.py:\d+ reads a tensor's value", result.backend_reason)
    assert result.weights_sha256 != quick(*job, "seed=1").weights_sha256
    with pytest.raises(pronk.Refused, match=r"habits\.py:\d+ reads"):
        quick(*job, "engine.backend=compiled")
    assert main([*job, "engine.backend=compiled", "tracking.enabled=false"]) == 2


def test_random_numbers_repeat_from_the_seed_and_a_buffer_and_a_count_are_saved():
    noisy = ["algo=ppo", "algo._target_=habits:TorchNoise", "engine.backend=compiled"]
    first, again = quick(*noisy), quick(*noisy)
    assert first.weights_sha256 == again.weights_sha256
    for name, attribute in (("RunningMean", "running"), ("Counts", "calls")):
        result = quick("algo=ppo", f"algo._target_=habits:{name}", "engine.backend=compiled")
        saved = checkpoint(result.run_dir)["learners"][0]["attributes"]["default"][attribute][1]
        assert saved == 4 * result.updates if name == "Counts" else saved > 0.5
    assert len({row["loss/extra"] for row in rows(first.run_dir)}) > 5


def test_a_loss_that_stops_being_finite_is_named():
    class Breaks(pronk.Callback):
        def on_report(self, metrics, run):
            habits.OPTIONS["poison"] = float("inf") if metrics["speed/updates"] >= 4 else metrics["speed/updates"]

    habits.OPTIONS["poison"] = 0.0
    with pytest.raises(NotFinite, match=r"loss/extra .* in update 5\."):
        quick("algo=ppo", "algo._target_=habits:Poisoned", "engine.backend=compiled", callback=Breaks())


def test_a_hook_that_a_librarys_late_import_calls_is_not_taken_for_the_users_code(monkeypatch):
    """Or a process's first job would take a step on torch that its later ones take on the tape, and round otherwise."""
    asked = []

    class Hook:
        def find_spec(self, name, *_):
            asked.append(name)

    monkeypatch.setattr(sys, "meta_path", [Hook(), *sys.meta_path])
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    watch = Watch([], [])
    with watch.following():
        importlib.import_module("colorsys")
    assert asked == ["colorsys"] and not watch.users_code
