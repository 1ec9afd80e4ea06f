import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import SMALL, Bench, configure, quick, rows
from pronk.collection.ledger import Ledger
from pronk.data.batch import Batch
from pronk.data.circular import circular
from pronk.data.loader import Loader
from pronk.data.replay.buffer import ReplayBuffer, Windows
from pronk.data.replay.ring import Ring
from pronk.data.replay.sequences import turns
from pronk.data.stale import DropStale
from pronk.errors import PronkError


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_circular_passes_fresh_batches_at_once_holds_n_and_uses_each_k_times(size, uses, seed):
    counts = Counter()

    def fresh():
        for index in range(40):
            assert index == 0 or counts[index - 1] >= 1
            assert sum(count < uses for count in counts.values()) < size
            yield Batch({"id": index}, [None], 1)

    for batch in circular(fresh(), size, uses, np.random.default_rng(seed)):
        assert batch.fresh == (batch.columns["id"] not in counts)
        counts[batch.columns["id"]] += 1
    assert max(counts.values()) == uses and sum(count == uses for count in counts.values()) > 40 - size


@given(st.floats(0.1, 5), st.floats(0, 1), st.sampled_from([0, 2]), st.integers(0, 99))
def test_neither_a_fast_nor_a_slow_source_starves(ratio, readiness, slack, seed):
    rng = np.random.default_rng(seed)
    counts = Counter()
    for item in itertools.islice(turns(lambda: rng.random() < readiness, ratio, slack), 300):
        counts[item] += 1
        assert abs(counts[False] - ratio * counts[True]) <= slack + ratio + 1 + 1e-9


def test_round_robin_ignores_readiness_and_as_ready_follows_it():
    def mix(ready, slack):
        return "".join("ba"[fresh] for fresh in itertools.islice(turns(lambda: ready, 1, slack), 6))

    assert mix(True, 0) == mix(False, 0) == "ababab"
    assert (mix(True, 2), mix(False, 2)) == ("aaabab", "bbabab")


def marked(first, errors):
    batch = Bench().batch()
    batch.columns["default"].rewards[:] = first + torch.arange(8)
    batch.errors["default"] = torch.as_tensor(errors, dtype=torch.float32)
    return batch


def drawn(batches, count, *overrides):
    """From a buffer that has been given the batches."""
    settings = configure("pipeline=replay", "pipeline.warmup=0", *overrides).pipeline
    buffer = ReplayBuffer(
        settings, batches[0].columns["default"].valid.numel(), {"default": {}}, itertools.count().__next__, 0, None
    )
    for batch in batches:
        assert list(buffer.yield_then_store(batch)) == [batch]
    return next(buffer.draw({"default": Windows(count, 8)}, torch.device("cpu")))


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_draw_frequencies_and_importance_weights_follow_their_formulas(alpha):
    errors = np.array([0.1, 1, 2, 3, 4, 5, 6, 20])
    batch = drawn(
        [marked(0, errors)], 20_000, "pipeline.prioritized=true", f"pipeline.alpha={alpha}", "pipeline.beta=0.5"
    )
    columns = batch.columns["default"]
    chances = errors**alpha / (errors**alpha).sum()
    weights = (8 * chances) ** -0.5 / ((8 * chances) ** -0.5).max()
    slots = columns.rewards[0].long().numpy()
    np.testing.assert_allclose(np.bincount(slots) / len(slots), chances, atol=0.01)
    np.testing.assert_allclose(columns.weight, columns.valid.numpy() * weights[slots], rtol=1e-3)
    assert batch.steps == columns.valid.sum() and not batch.fresh


def test_the_oldest_sequences_make_way():
    batch = drawn([marked(first, [1] * 8) for first in (0, 8, 16)], 500, *SMALL, "pipeline.capacity=96")
    assert set(batch.columns["default"].rewards[0].tolist()) == set(range(12, 24))


def test_a_replayed_sequence_is_the_one_that_was_stored():
    batch = Bench("model=lstm").batch()
    stored = batch.columns["default"]
    again = drawn([batch], 1).columns["default"]
    (column,) = (stored.obs["obs"][0] == again.obs["obs"][0]).all(1).nonzero()
    again.map(lambda own, whole: torch.testing.assert_close(own, whole[:, column]), stored)


def test_the_learners_errors_change_priorities_and_beta_anneals(monkeypatch):
    changes = []
    betas = []

    def watched(self, first, errors, alpha, real=Ring.set_errors):
        before = self._tree.leaves[first]
        real(self, first, errors, alpha)
        np.testing.assert_allclose(self._tree.leaves[first], (errors + 1e-4) ** 0.6, rtol=1e-4)
        changes.append((self._tree.leaves[first] != before).all())

    def draw(self, count, steps, beta, rng, burn_in, real=Ring.draw):
        betas.append(beta)
        return real(self, count, steps, beta, rng)

    monkeypatch.setattr(Ring, "set_errors", watched)
    monkeypatch.setattr(Ring, "draw", draw)
    result = quick("pipeline=replay", "pipeline.prioritized=true", "pipeline.warmup=192", "pipeline.replay_ratio=2")
    fresh = rows(result.run_dir)[-1]["pipeline/broadcasts"]
    assert all(changes) and len(betas) == result.updates - fresh == 2 * (fresh - 3 - 1)
    assert len(changes) == result.updates
    assert betas == sorted(betas) and 0.4 < betas[0] < betas[-1] <= 1


def test_a_stale_rollout_is_masked_out_of_its_batch_and_of_replay():
    ledger, rollouts = Ledger(), Bench().rollouts(2)
    rollouts[0].info.version = -2
    rollouts[0].columns["default"].rewards[:] = 99
    for rollout in rollouts:
        ledger.receive(rollout.info)
    batch = DropStale(1, ledger)(Loader(torch.device("cpu"), ledger)(rollouts))
    columns = batch.columns["default"]
    assert not columns.valid[:, :8].any() and not columns.weight[:, :8].any()
    assert batch.steps == columns.valid.sum() == rollouts[1].info.steps
    assert ledger.counts()["dropped"] == rollouts[0].info.steps
    assert drawn([batch], 100).columns["default"].rewards.max() == 1


def test_a_users_stage_sees_each_batch_and_may_not_hold_one_back():
    result = quick(
        "pipeline.stages=[{_target_:'extensions:no_rewards',value:0}]", "env.id=toys:Bandit-v0", "total_steps=3000"
    )
    assert abs(rows(result.run_dir)[-1]["loss/value_mean"]) < 0.2
    with pytest.raises(PronkError, match="must yield each fresh batch"):
        quick("pipeline.stages=['extensions:hoard']")
