"""A fused rollout has no Python between its steps, and the same numbers as one that is taken a step at a time."""

import math
import sys
from contextlib import closing

import numpy as np
import pytest

from helpers import TAXI, Bench, configure, quick
from pronk.collection.runner import Runner
from pronk.errors import EnvFault
from pronk.runs.preflight.job import prepare

JOBS = [
    "env.id=tricky:Catches env.kwargs.level=97 env.info=[level]",
    "env.id=own_agents:Clock env.sums=[cost] model=gru",
    "env=pendulum model.encoder={_target_:own_agents:Layered,kind:batch_norm}",
    f"env.id={TAXI} algo=dqn pipeline=transitions algo.epsilon=0.3",
    "env=pendulum algo=td3 pipeline=transitions algo.random_steps=0",
    f"env.id={TAXI}",
    "env.id=tricky:Remembers",
    "env.id=toys:Aim-v0 env.kwargs.max_episode_steps=3",
]


def runner_of(bench):
    runner = Runner(bench.job.plan, 0)
    runner.envs.check_share = 1e-9
    runner.rollout(bench.policies.snapshot())  # Its first steps are all checked against Python.
    return closing(runner)


@pytest.mark.parametrize("job", [*JOBS[:4], *(pytest.param(one, marks=pytest.mark.full) for one in JOBS[4:])])
def test_it_gives_what_single_steps_give(job):
    bench = Bench(
        "algo=ppo", "env.compile=true", "collection.rollout_length=32", "algo.minibatch_size=32", *job.split()
    )
    with runner_of(bench) as fused, runner_of(bench) as single:
        single._fused = None
        for _ in range(12):
            ours, theirs = (one.rollout(bench.policies.snapshot()) for one in (fused, single))
            ours.columns["default"].map(np.testing.assert_array_equal, theirs.columns["default"])
            np.testing.assert_equal(vars(ours.info.episodes), vars(theirs.info.episodes))
            assert 0 < ours.info.env_seconds < ours.info.seconds
        assert fused.envs.traps == single.envs.traps and bool(fused.envs.traps) == ("Catches" in job)


def test_the_python_in_a_rollout_does_not_grow_with_its_steps():
    def calls(length):
        bench = Bench("env.compile=true", "env.vectorization=python", f"collection.rollout_length={length}")
        counts = []
        with runner_of(bench) as runner:
            for _ in range(3):
                snapshot = bench.policies.snapshot()
                events = []
                sys.setprofile(lambda *given, events=events: events.append(given[1]))
                runner.rollout(snapshot)
                sys.setprofile(None)
                counts.append(events.count("call"))
        return min(counts)

    assert calls(64) == calls(16)


def test_a_mask_that_allows_nothing_is_named_before_the_env_is_stepped():
    with pytest.raises(EnvFault, match="allows no action"):
        quick("env.id=own_agents:Cornered", "env.compile=true", "collection.rollout_length=64", "total_steps=5000")


@pytest.mark.parametrize(("steps", "backend"), [(1e5, "native"), (1e6, "compiled")])
def test_a_long_job_compiles_an_env_that_also_has_a_vector_form(steps, backend):
    assert prepare(configure(f"total_steps={steps}")).env_backend.name == backend
    assert prepare(configure(f"total_steps={math.ceil(steps)}", "env.compile=false")).env_backend.name == "native"
