"""Each term of `sampled == trained + dropped + in_flight`, against a count made apart from the ledger."""

import pytest

import pronk
from helpers import assert_adds_up, quick
from pronk.collection.collector import Collector
from pronk.data.threaded import Threaded

ROLLOUT = 64  # steps: the env never ends, so every row is one
JOB = ["env.id=toys:Constant-v0", "total_steps=640", "eval.episodes=0"]


@pytest.fixture
def taken(monkeypatch):
    """The rollouts that the collector takes from its workers."""
    seen, take = [], Collector._take
    monkeypatch.setattr(Collector, "_take", lambda self: (one := take(self)) and (seen.append(one) or one))
    return seen


class Learned(pronk.Callback):
    steps = 0

    def on_batch(self, batch, policy):
        self.steps += int(batch.valid.sum())


def test_a_rollout_that_is_lost_on_the_way_stays_in_flight(taken, monkeypatch):
    def loses_the_third(self, take=Collector.__next__):
        rollout = take(self)
        return take(self) if rollout.info.index == 2 else rollout

    monkeypatch.setattr(Collector, "__next__", loses_the_third)
    result = quick(*JOB, "collection=local_async", callback=(learned := Learned()))
    assert (len(taken), learned.steps) == (11, 640)
    assert result.steps == {"sampled": 704, "trained": 640, "dropped": 0, "in_flight": ROLLOUT, "replayed": 0}


def test_a_rollout_that_the_ledger_loses_breaks_the_sum(monkeypatch):
    from pronk.collection.ledger import Ledger

    def forgets_the_third(self, infos, fate, settle=Ledger.settle):
        for info in infos:
            self._in_flight.pop(info) if info.index == 2 else settle(self, [info], fate)

    monkeypatch.setattr(Ledger, "settle", forgets_the_third)
    with pytest.raises(AssertionError):
        assert_adds_up(quick(*JOB))


def test_dropped_steps_are_those_that_a_full_queue_gave_up(taken, monkeypatch):
    given_up, build = [], Threaded.__init__

    def watched(self, *args, drop, **options):
        build(self, *args, drop=lambda item: given_up.append(item) or drop(item), **options)

    monkeypatch.setattr(Threaded, "__init__", watched)
    slow = ["collection=local_async", "pipeline=threaded", "algo._target_=extensions:Slow"]
    result = quick(*JOB, *slow, "pipeline.on_full=drop_oldest", callback=(learned := Learned()))
    sampled, dropped = ROLLOUT * len(taken), ROLLOUT * len(given_up)
    in_flight = sampled - dropped - learned.steps
    assert result.steps == {
        "sampled": sampled,
        "trained": 640,
        "dropped": dropped,
        "in_flight": in_flight,
        "replayed": 0,
    }
    assert dropped > 0 and in_flight > 0
