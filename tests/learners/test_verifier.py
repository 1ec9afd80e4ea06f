"""Compiled steps are compared with torch throughout a run, and those that cannot be vouched for are undone."""

import json
import random
import re
from collections import deque

import numpy as np
import pytest
import torch

import pronk
from helpers import checkpoint, quick, rows
from pronk.algorithms import ppo
from pronk.compiler.saved_state import SavedState
from pronk.learners import verifier
from pronk.store import archive

full = pytest.mark.full
UNWATCHED = ["algo=ppo", "algo._target_=habits:Unwatched", "algo.lr=1e-3", "algo.epochs=2", "eval.episodes=0"]


def saved_states(run):
    return [archive.read(path) for path in sorted((run.run_dir / "checkpoints").glob("step-*.pt"))]


def learned_part(state):
    weights = state["policies"]["default"]["weights"]
    own = [{part: one[part] for part in ("algorithms", "parameters")} for one in state["learners"]]
    kept = [one["attributes"]["default"][name][1] for one in state["learners"] for name in ("calls", "running")]
    return {name: one for name, one in weights.items() if "inputs" not in name}, state["optimizers"], own, kept


@pytest.mark.parametrize("learners", ["single", *(pytest.param(one, marks=full) for one in ("allreduce", "ps_sync"))])
def test_the_end_of_a_run_goes_back_to_the_last_state_that_was_verified(learners, caplog):
    saves = ["checkpoint.every_steps=220", "checkpoint.keep=9", "total_steps=440"]
    result = quick(*UNWATCHED, f"learners={learners}", *saves)
    first, *_, last = saved_states(result)
    assert first["env_steps"] < 300 < last["env_steps"]
    torch.testing.assert_close(learned_part(last), learned_part(first), atol=0, rtol=0)
    final = archive.read(result.run_dir / "policy.pt")["policies"]["default"]["weights"]
    assert all(torch.equal(final[name], one) for name, one in learned_part(first)[0].items())
    undone = f"updates {first['progress']['updates'] + 1} to {result.updates} were undone"
    assert result.backend == "torch" and undone in result.backend_reason and undone in caplog.text


@full
def test_the_updater_of_asynchronous_learners_goes_back_too():
    result = quick(*UNWATCHED, "learners=ps_async", "total_steps=600")
    assert "were undone" in result.backend_reason
    assert not checkpoint(result.run_dir)["optimizers"]["default"]  # the first state is the only one that was verified


def test_a_run_goes_on_on_torch_after_a_mismatch(monkeypatch):
    monkeypatch.setattr(verifier, "SHARE", 20.0)
    result = quick(*UNWATCHED, "total_steps=1500")
    first, last = map(int, re.search(r"updates (\d+) to (\d+) were undone", result.backend_reason).groups())
    assert 1 < first <= last < result.updates - 5
    kept_steps = 2 * (result.updates - (last - first + 1))
    assert rows(result.run_dir)[-1]["algo/calls"] == kept_steps
    assert checkpoint(result.run_dir)["optimizers"]["default"]["main"]["steps"].unique() == kept_steps


def test_a_built_in_algorithm_is_checked_too_and_compiled_refuses_to_go_on(monkeypatch):
    class Swaps(pronk.Callback):
        def on_report(self, metrics, run):
            monkeypatch.setattr(ppo, "clipped_surrogate", lambda ratios, *_: (ratios * 0, ratios.detach()))

    with pytest.raises(pronk.Refused, match=r"other numbers than torch .* were undone"):
        quick("algo=ppo", "engine.backend=compiled", callback=Swaps())


def test_checks_come_at_the_same_updates_each_time_and_change_no_bit(monkeypatch):
    def run(share):
        monkeypatch.setattr(verifier, "SHARE", share)
        result = quick("algo=ppo", "algo._target_=habits:TorchNoise", "trace=true", "total_steps=1000")
        events = json.loads((result.run_dir / "trace.json").read_text())["traceEvents"]
        assert result.backend == "compiled"
        return result.weights_sha256, [one["name"] for one in events if one["name"] in ("check", "update")]

    never, often, again = run(0.0), run(6.0), run(6.0)
    assert often == again and never[0] == often[0]
    assert never[1].count("check") == 0 and 2 < often[1].count("check") < often[1].count("update")


def test_a_saved_state_goes_back_into_the_same_objects():
    class Kept:
        def __init__(self):
            self.layer = torch.nn.Linear(2, 2)
            self.optimizer = torch.optim.SGD(self.layer.parameters(), 0.1, momentum=0.9)
            self.recent = deque([1], maxlen=2)
            self.array = np.zeros(2)
            self.generators = np.random.default_rng(0), random.Random(0), torch.Generator()

        def work(self):
            self.layer(torch.rand(2, generator=self.generators[2])).sum().backward()
            self.optimizer.step()
            self.layer.weight.register_hook(lambda gradient: 2 * gradient)
            self.recent.append(self.generators[0].random())
            self.array += self.generators[1].random()
            self.count = getattr(self, "count", 0) + 1
            return self.layer.weight.tolist(), list(self.recent), self.array.tolist(), self.count

    kept = Kept()
    kept.work()
    state = SavedState([kept])
    expected = [kept.work(), kept.work()]
    state.restore()
    assert [kept.work(), kept.work()] == expected
