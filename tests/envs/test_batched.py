"""Batched torch envs. `tests/processes/test_gpus.py` runs these on the stand-in for CUDA too."""

import dataclasses
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch

import pronk
from batches import LONGEST, Draws, Walk
from helpers import LOCAL, Bench, assert_adds_up, quick, rows, train
from pronk.cli import main
from pronk.collection.ledger import Ledger
from pronk.collection.runner import Runner
from pronk.data.loader import Loader
from pronk.errors import EnvFault, NotFinite, Refused
from pronk.returns import gae

BATCHED = ["env.id=batches:Walks", "env.vectorization=batched"]
PENDULUMS = ["env.id=batched_pendulum:Pendulums", "env.vectorization=batched"]
NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_CUDA)])


def episodes_of(rollouts):
    """Each column's whole episodes, as lists of (observation, action, reward, next observation, terminated)."""
    whole = []
    for column in range(rollouts[0].columns["default"].valid.shape[1]):
        steps = []
        for rollout in rollouts:
            own = rollout.columns["default"].map(lambda x, column=column: x[:, column])
            ends = np.count_nonzero(rollout.info.episodes.envs == column)
            for t in np.flatnonzero(own.valid):
                assert own.starts[t] == (not steps)
                seen = own.obs["obs"].tolist()
                steps.append((seen[t], int(own.actions[t, 0]), own.rewards[t], seen[t + 1], own.terminated[t]))
                if own.terminated[t] or own.truncated[t]:
                    assert t + 1 == len(own.valid) or not own.valid[t + 1]
                    if (ends := ends - 1) >= 0:  # any other is where its column was cut short
                        whole.append(steps)
                        steps = []
    return whole


def restore_cut_off_steps(rollouts):
    """An env that withholds its last observation has them left out of the loss, but they were played and written."""
    for columns in (rollout.columns["default"] for rollout in rollouts):
        ages = columns.obs["obs"][..., 0]
        cut_off = (ages[:-1] == LONGEST - 1) & (ages[1:] == LONGEST - 1) & (columns.log_probs < 0) & ~columns.terminated
        assert not columns.valid[cut_off].any()
        columns.valid |= cut_off
        columns.truncated |= cut_off
        columns.truncated[:-1] &= ~cut_off[1:]
        columns.rewards[cut_off] = 1 + columns.actions[cut_off][:, 0]


def replayed(actions, edge):
    env = Walk(edge)
    seen, _ = env.reset()
    steps = []
    for action in actions:
        after, reward, terminated, truncated, _ = env.step(action)
        steps.append((seen.tolist(), action, reward, after.tolist(), terminated))
        seen = after
        assert (terminated or truncated) == (len(steps) == len(actions))
    return steps


@on_each_device
@pytest.mark.parametrize(
    ("resets", "length", "edge"),
    [("same", 8, 3), ("same", 2, 3), ("same", 3, 0), ("same", 7, 1), ("lost", 5, 3), ("next", 8, 3), ("next", 2, 0)],
)
def test_every_step_is_kept_as_the_plain_env_would_give_it(device, resets, length, edge):
    kwargs = f"env.kwargs={{resets:{resets},device:{device},edge:{edge}}}"
    bench = Bench(*BATCHED, kwargs, f"collection.rollout_length={length}")
    assert bench.job.env.recipe.next_step == (resets == "next")
    rollouts = bench.rollouts(40)
    if resets == "lost":
        restore_cut_off_steps(rollouts)
    episodes = episodes_of(rollouts)
    assert len(episodes) > 40
    for steps in episodes:
        plain = replayed([step[1] for step in steps], edge)
        if resets == "lost":  # the observation before stands in for the last
            plain[-1] = (*plain[-1][:3], plain[-1][0], plain[-1][4])
        assert steps == plain
    counted = [one.info.episodes for one in rollouts]
    assert Counter(x for one in counted for x in zip(one.lengths, one.returns["default"], strict=True)) == Counter(
        (len(steps), sum(step[2] for step in steps)) for steps in episodes
    )
    assert sum(one.info["is_success"].sum() for one in counted if one.info) == sum(
        sum(step[1] for step in steps) > 1 for steps in episodes
    )
    assert all((one.info.env_steps == one.columns["default"].valid.sum(0)).all() for one in rollouts)


@on_each_device
def test_each_step_bootstraps_from_what_followed_it(device):
    """With values that are the age, a step's error is its reward plus one, unless it fell."""
    for rollout in Bench(*BATCHED, f"env.kwargs.device={device}").rollouts(10):
        columns = rollout.columns["default"].map(torch.from_numpy)
        ages = columns.obs["obs"][..., 0]
        ends = {"terminated": columns.terminated, "truncated": columns.truncated}
        _, errors = gae(rewards=columns.rewards, values=ages[:-1], next_values=ages[1:], gamma=1.0, lam=0.0, **ends)
        expected = columns.rewards + torch.where(columns.terminated, -ages[:-1], 1)
        assert torch.equal(errors[columns.valid], expected[columns.valid])


@on_each_device
@pytest.mark.parametrize("resets", ["same", "lost"])
def test_a_time_limit_is_not_learned_as_an_end(device, resets):
    env = ["env.id=batches:Stays", "env.vectorization=batched", f"env.kwargs={{resets:{resets},device:{device}}}"]
    job = ["algo=ppo", "algo.gamma=0.9", "algo.lr=1e-2", "model.normalize_rewards=false", "total_steps=12_000"]
    result = train(*LOCAL, *env, *job, "collection.num_envs=16", "collection.rollout_length=16", "eval.episodes=3")
    assert result.eval_length_mean == rows(result.run_dir)[-1]["episode/length_mean"] == LONGEST
    assert pronk.load_policy(result.run_dir).value(np.zeros(2)) == pytest.approx(10, rel=0.05)


@NO_CUDA
def test_observations_stay_on_the_device_and_the_learner_goes_there():
    bench = Bench(*BATCHED, "env.kwargs={device:cuda,nested:true}", "device=auto", device="cuda")
    assert bench.job.device == "cuda"
    with closing(Runner(dataclasses.replace(bench.job.plan, hands_over_tensors=True), 0)) as runner:
        rollouts = [runner.rollout(bench.policies.snapshot()) for _ in range(2)]
    kept = [one.columns["default"].obs["policy"] for one in rollouts]
    assert all(one.is_cuda for one in kept)
    for place in ("cuda", "cpu"):
        loaded = Loader(torch.device(place), Ledger())(rollouts).columns["default"].obs["policy"]
        assert loaded.device.type == place and torch.equal(loaded.cpu(), torch.cat(kept, 1).cpu())


@on_each_device
@pytest.mark.parametrize(
    "job",
    [
        "algo=impala collection=local_async pipeline=threaded",
        pytest.param("algo=ppo model=gru", marks=pytest.mark.full),
        "algo=dqn",
        pytest.param("algo=ppg", marks=pytest.mark.full),
    ],
)
def test_it_trains_evaluates_and_resumes(device, job):
    parts = ["pipeline=transitions", "pipeline.warmup=64"] if "dqn" in job else []
    env = ["env.factory=batches:Walks", "env.vectorization=batched", f"env.kwargs={{device:{device},nested:true}}"]
    result = quick(*env, *job.split(), *parts, "device=auto")
    assert_adds_up(result)
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean
    assert pronk.train([f"resume={result.run_dir}", "total_steps=900"]).env_steps >= 900


@on_each_device
@pytest.mark.parametrize(("poison", "error"), [("nan", NotFinite), ("-1e9", EnvFault)])
def test_a_bad_observation_stops_the_run(device, poison, error):
    with pytest.raises(error, match="gave the observation"):
        quick(*BATCHED, f"env.kwargs={{device:{device},poison:'{poison}'}}")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("env.id=batches:Walk", "must take that argument"),
        ("env.id=CartPole-v1", "needs torch tensors"),
        ("env.kwargs.resets=never", "does not reset a copy"),
        ("env.kwargs.num_envs=4", "env.kwargs must not give it"),
        ("collection.rollout_length=1", "rollout_length=2"),
        ("engine=rllib", "needs single envs"),
        ("policies.league=[a]", "several agents"),
    ],
)
def test_what_cannot_work_is_refused(overrides, cause):
    with pytest.raises(Refused, match=cause):
        quick(*BATCHED, overrides)


def test_an_evaluation_leaves_trainings_torch_stream_alone_and_repeats():
    Draws.drawn.clear()
    result = quick(*BATCHED, "env.id=batches:Draws", "eval.every_steps=100")
    assert len(set(Draws.drawn)) == len(Draws.drawn) >= 600 / 8
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean


@on_each_device
def test_a_copy_that_has_restarted_keeps_to_its_new_mask(device):
    result = quick(*BATCHED, "env.id=batches:Masked", f"env.kwargs.device={device}", "eval.episodes=8")
    assert result.eval_length_mean == pytest.approx(4, abs=1 / 8)


def test_the_example_is_checked(examples, capsys):
    assert main(["check", *PENDULUMS]) == 0
    printed = capsys.readouterr().out
    assert "resets in the same step" in printed and "mean length 200" in printed and "Nothing is wrong" in printed


@pytest.mark.full
def test_the_example_is_learned(examples):
    assert train("algo=ppo", *PENDULUMS, "total_steps=5e5").eval_return_mean > -300
