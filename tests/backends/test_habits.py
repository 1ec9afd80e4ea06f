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
from pronk.cli import main
from pronk.compiler.guards.watch import Watch
from pronk.compiler.play.graph import GraphPlayer
from pronk.errors import NotFinite

CASE = Case(changes={"epochs": 2, "minibatch_size": 32, "max_grad_norm": 0.5}, hidden=(8,))
UNEVEN = dataclasses.replace(CASE, changes=CASE.changes | {"minibatch_size": 24})  # the last minibatch is smaller
full = pytest.mark.full


def habits_named(quickest, others):
    """The first run in every suite, and the others in the full one."""
    return [*quickest.split(), *(pytest.param(name, marks=full) for name in others.split())]


RECORDED = habits_named(
    "Rebinds Swaps BatchNorms OwnStep Annealed Closure TorchNoise RunningMean Counts ReadsGradient Ascends",
    "Global NewTensor Wraps LateHook Members Scheduled Cosine Attribute Array Mode Lazy CountsLate Clipped "
    "NewBuffer Elapsed TensorRate DictAttribute Catches Library SeededNoise LateModuleHook GlobalHook Tagged "
    "ImportsTorch Empty OwnBackward",
)
LEFT_TO_TORCH = habits_named(
    "Item Cached ListsAnIndex ImportsNumpy",
    "Branch Numpy Listed PythonNoise OwnGenerator Ticks Remembers Converts BitLength Aliases NewGenerator Resizes "
    "Masked NumpyNoise Clock Recomputes Reseeds OldConstructor Splits HoldsNumpy Forks Versions Suppresses",
)


def learned(kind, player, updates, case=CASE, alone=True):
    side = Side(case, player, alone, kind=kind, required=False)
    batch = random_batch(side.policy, CASE.shape, 0)
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    metrics = []
    for update in range(updates):
        side.algorithm.env_steps = 64 * update
        side.algorithm.between_updates(update)
        metrics.append(side.learn(batch)[0])
    return side, metrics


def assert_as_on_torch(kind, player, updates=8, case=CASE, alone=True):
    (reference, expected), (compiled, metrics) = (learned(kind, one, updates, case, alone) for one in (None, player))
    assert metrics == [pytest.approx(one, rel=2e-3, abs=1e-4) for one in expected]
    first = Side(case, kind=kind).flat.weights
    assert (compiled.flat.weights - reference.flat.weights).norm() < 1e-3 * (reference.flat.weights - first).norm()
    for part in ("weights", "moments", "gradient"):
        torch.testing.assert_close(*(getattr(side.flat, part) for side in (compiled, reference)), atol=1e-4, rtol=1e-4)
    assert compiled.backend.check() is None
    for name in {"calls", "seen", "history", "running"} & vars(reference.algorithm).keys():
        ours, theirs = (vars(side.algorithm)[name] for side in (compiled, reference))
        assert ours == theirs or ours.item() == pytest.approx(theirs.item(), rel=1e-4)
        assert "Live" not in str([type(one) for one in ours] if isinstance(ours, list) else type(ours))
    return compiled.backend


@pytest.mark.parametrize("as_graph", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize("name", RECORDED)
def test_a_step_that_is_recorded(name, as_graph, player):
    case = UNEVEN if name == "Counts" else CASE
    backend = assert_as_on_torch(getattr(habits, name), GraphPlayer(player.device) if as_graph else player, case=case)
    assert backend.obstacle is None and any(one.runs > 1 for each in backend._tapes.values() for one in each)


@pytest.mark.parametrize("name", LEFT_TO_TORCH)
def test_a_step_that_is_left_to_torch_has_its_line_named(name, player):
    backend = assert_as_on_torch(getattr(habits, name), player, updates=24 if name == "Converts" else 4)
    file, line = re.match(r"(.*):(\d+) ", backend.obstacle).groups()
    assert Path(file).read_text().splitlines()[int(line) - 1].endswith("# here"), backend.obstacle


@pytest.mark.parametrize("name", habits_named("Cosine", "Attribute Global Counts"))
def test_a_number_that_keeps_changing_needs_no_new_tapes(name, player):
    backend = assert_as_on_torch(getattr(habits, name), player, 30)
    assert backend.obstacle is None and max(backend._recordings.values()) <= 5


def test_a_number_that_is_kept_in_a_library_is_watched(player, monkeypatch):
    class Hidden(habits.Extra):
        def between_updates(self, update):
            monkeypatch.setattr(pronk.returns, "hidden", float(update > 1), raising=False)

        def extra(self, values, rows):
            return values.mean() * (1 + pronk.returns.hidden)

    assert_as_on_torch(Hidden, player, 4)


def test_checking_a_tape_that_had_a_hook_does_not_bring_the_hook_back(player):
    backend = assert_as_on_torch(habits.LateHook, player, 7)
    assert backend.obstacle is None and not backend._algorithm.policy.head("value").weight._backward_hooks


def test_an_attribute_that_is_another_name_for_a_weight_follows_it(player):
    assert "under another name" in assert_as_on_torch(habits.AssignsAWeight, player, 5).obstacle


def test_a_gradient_that_is_dropped_after_each_update_builds_up_again(player):
    assert_as_on_torch(habits.DropsGradient, player, 4)


def test_among_several_learners_each_grad_is_left_as_torch_leaves_it(player):
    assert assert_as_on_torch(habits.ReadsGradient, player, 4, alone=False).obstacle is None


@pytest.mark.parametrize("as_graph", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize(
    ("name", "error", "text"),
    [("Factorises", torch.linalg.LinAlgError, "not positive-definite"), ("Improbable", ValueError, "Simplex")],
)
def test_an_error_that_torch_would_raise_is_raised(name, error, text, as_graph, player):
    player = GraphPlayer(player.device) if as_graph else player
    side, _ = learned(getattr(habits, name), player, 3)
    assert side.backend.obstacle is None
    side.algorithm.between_updates(3)
    before = side.flat.weights.clone()
    with pytest.raises(error, match=text):
        side.learn(random_batch(side.policy, CASE.shape, 0))
    assert torch.equal(side.flat.weights, before)


def test_an_error_is_raised_among_several_learners_too(player):
    with pytest.raises(ValueError, match="such as a negative probability"):
        learned(habits.Improbable, player, 4, alone=False)


@pytest.mark.parametrize("alone", [True, pytest.param(False, marks=full)])
def test_an_error_that_the_step_catches_is_caught(alone, player):
    assert (assert_as_on_torch(habits.Jitters, player, 5, alone=alone).obstacle is None) == alone


def test_rounding_that_adam_amplifies_is_not_taken_for_a_mismatch(player):
    case = dataclasses.replace(CASE, changes=CASE.changes | {"adam_eps": 1e-12})
    side, _ = learned(habits.NormalisedBias, player, 1, case)
    for seed in range(4):
        side.learn(random_batch(side.policy, CASE.shape, seed))
        assert side.backend.check() is None
    assert side.backend.obstacle is None and side.algorithm.bias.abs().max() > 1e-3


def test_an_optimiser_of_the_algorithms_own_gets_its_gradients(player):
    assert_as_on_torch(habits.OwnOptimizer, player, 4)


def test_settings_that_keep_being_replaced_are_followed_with_no_new_tapes(player):
    class Changed(habits.Scheduled):
        def between_updates(self, update):
            changes = {"clip": 0.2 / (1 + update) ** 3, "value_coeff": float(update)}
            bonus = pronk.Schedule(((0, 0.1 * (1 + update)),))
            self.settings = dataclasses.replace(self.settings, entropy_coeff=bonus, **changes)

    backend = assert_as_on_torch(Changed, player, 20)
    assert backend.obstacle is None and max(backend._recordings.values()) <= 5


def test_the_summary_names_the_line_and_compiled_refuses_the_job(capsys):
    job = ["algo=ppo", "algo._target_=habits:Item"]
    result = quick(*job)
    assert result.backend == "torch" and re.search(r"habits\.py:\d+ reads a tensor's value", result.backend_reason)
    assert result.weights_sha256 != quick(*job, "seed=1").weights_sha256
    with pytest.raises(pronk.Refused, match=r"habits\.py:\d+ reads"):
        quick(*job, "engine.backend=compiled")
    assert main([*job, "engine.backend=compiled", "tracking.enabled=false"]) == 2


@full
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
