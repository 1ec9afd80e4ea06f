from itertools import pairwise

import numpy as np
import pytest

import pronk
from helpers import ALGOS, Bench, assert_adds_up, checkpoint, quick, rows, train
from pronk.collection.workers.remote import RemoteWorkers

TOGETHER = "env.factory=games:Together"
APART = "policies.mapping={left:a,right:b}"
LEARN = ["collection.num_envs=16", "collection.rollout_length=12", "total_steps=5000", "algo.lr=5e-3", "algo.gamma=0.5"]


def test_agents_that_come_and_go_are_masked_columns():
    (rollout,) = Bench(
        "env.factory=games:Relay", "policies.mapping={early:a,late:b}", "collection.rollout_length=12"
    ).rollouts()
    early, late = (rollout.columns[name].map(lambda x: x[:, 0].astype(int).tolist()) for name in "ab")
    assert early.valid == [1, 1, 1, 0, 0, 0] * 2 and late.valid == [0, 0, 1, 1, 1, 0] * 2
    assert early.terminated == [0, 0, 1, 0, 0, 0] * 2 and late.truncated == [0, 0, 0, 0, 1, 0] * 2
    assert early.starts[:6] == [1, 0, 0, 0, 0, 0] and late.starts[:6] == [0, 0, 1, 0, 0, 0]
    assert early.obs["obs"][:4] == [0, 1, 2, 3] and late.obs["obs"][2:6] == [2, 3, 4, 5]
    info = rollout.info
    assert (info.steps, info.agent_steps) == (8 * 10, {"a": 8 * 6, "b": 8 * 6})
    assert {name: set(returns) for name, returns in info.episodes.returns.items()} == {"a": {3}, "b": {30}}
    assert set(info.episodes.lengths) == {5}


def cases():
    for index, algo in enumerate(ALGOS):
        for shared in (True, False):
            for collection in ("local_sync", "ray_sync"):
                is_quick = (shared, collection == "ray_sync") == divmod(index, 2)  # each algorithm in another way
                yield pytest.param(algo, shared, collection, marks=[] if is_quick else [pytest.mark.full])


@pytest.mark.parametrize(("algo", "shared", "collection"), list(cases()))
def test_agents_learn_to_cooperate(algo, shared, collection):
    result = train(TOGETHER, f"algo={algo}", f"collection={collection}", *LEARN, *([] if shared else [APART]))
    assert result.eval_return_mean == 5
    assert list(result.policies) == (["default"] if shared else ["a", "b"])
    assert rows(result.run_dir)[-1]["speed/agent_steps"] == 2 * result.env_steps


def test_a_learner_beats_a_frozen_biased_opponent_whose_weights_are_sent_once(monkeypatch):
    game = [
        "env.factory=games:RockPaperScissors",
        "policies.mapping={player_0:hero,player_1:rival}",
        "algo=ppo",
        *LEARN,
    ]
    taught = train(*game, "env.kwargs.teach=true", "policies.train=[rival]", "total_steps=400")
    sent, request = [], RemoteWorkers.request

    def watched(workers, worker, order, turn):
        sent.extend((snapshot := order()).weights)
        return request(workers, worker, lambda: snapshot, turn)

    monkeypatch.setattr(RemoteWorkers, "request", watched)
    result = train(*game, "collection=ray_sync", "policies.train=[hero]", f"policies.load.rival={taught.run_dir}")
    assert result.policies["rival"]["weights_sha256"] == taught.policies["rival"]["weights_sha256"]
    assert result.eval_return_mean == result.policies["hero"]["eval_return_mean"] == 10
    last = rows(result.run_dir)[-1]
    assert last["policy/hero/episode/return_mean"] == -last["policy/rival/episode/return_mean"] > 3
    assert "policy/hero/loss/total" in last and "policy/rival/loss/total" not in last
    assert (sent.count("rival"), sent.count("hero")) == (1, result.updates)


def test_each_policy_has_its_own_settings_and_all_resume():
    first = quick(
        "env.factory=games:Uneven",
        APART,
        "algo.lr=1e-3",
        "algo.epochs=1",
        "policies.algo.b.lr=[[0,0.02],[1e9,0]]",
        "pipeline=replay",
        "pipeline.warmup=0",
        "pipeline.prioritized=true",
    )
    last = rows(first.run_dir)[-1]
    assert (last["policy/a/algo/lr"], last["policy/b/algo/lr"]) == (1e-3, pytest.approx(0.02))
    assert pronk.train([f"resume={first.run_dir}"]).policies == first.policies
    longer = pronk.train([f"resume={first.run_dir}", "total_steps=900"])
    assert all(
        (one["main"]["steps"] == longer.updates).all() for one in checkpoint(first.run_dir)["optimizers"].values()
    )
    assert pronk.load_policy(first.run_dir, policy="b").act(0) in range(4)
    with pytest.raises(pronk.Refused, match="policies a, b"):
        pronk.load_policy(first.run_dir)


class Learners(pronk.Callback):
    def __init__(self):
        self.names = []

    def on_batch(self, batch, policy):
        self.names.append(policy)


def test_a_policy_is_frozen_unfrozen_and_removed_on_schedule():
    events = "[{step:100,policy:b,action:freeze},{step:300,policy:b,action:unfreeze},"
    events += "{step:450,policy:b,action:remove,successor:a}]"
    seen = Learners()
    result = quick(
        TOGETHER,
        APART,
        f"policies.events={events}",
        "collection.rollout_length=6",
        "checkpoint.every_steps=1",
        "checkpoint.keep=99",
        callback=seen,
    )
    saved = [
        pronk.load_policy(path, policy="b").network.flat_weights()
        for path in sorted(result.run_dir.glob("checkpoints/step*"))
    ]
    changed = [not np.array_equal(before, after) for before, after in pairwise(saved)]
    assert changed == [True] * 2 + [False] * 5 + [True] * 4 + [False] * 3  # 40 steps an update
    assert (seen.names.count("a"), seen.names.count("b")) == (15, 7)
    assert list(result.policies) == ["a"]
    assert checkpoint(result.run_dir)["policies"]["a"]["rewards"]["count"] == 600 + 120  # it learns from b's agent too


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["allreduce", "ps_sync", "ps_async"])
def test_several_learners_run_several_policies(scheme):
    result = quick(TOGETHER, APART, f"learners={scheme}", *LEARN, "total_steps=10000")
    assert_adds_up(result)
    assert result.eval_return_mean == 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([TOGETHER, "policies.mapping={left:a}"], "Agent right matches no pattern"),
        (["env.factory=games:Uneven"], "Agents left and right have different spaces"),
        ([TOGETHER, "policies.mapping={l*:a,r*:a,x:b}"], "gives b no agent"),
        ([TOGETHER, APART, "policies.train=[c]"], "policies.train names c"),
        ([TOGETHER, APART, "policies.algo.a.gama=1"], "Did you mean policies.algo.a.gamma"),
        ([TOGETHER, APART, "policies.events=[{step:1,policy:a,action:remove}]"], "needs successor"),
        ([TOGETHER, "algo=ppo", "engine=rllib"], "engine=rllib cannot run env.factory"),
        ([APART], "needs a multi-agent env"),
    ],
)
def test_a_wrong_mapping_is_refused_by_name(overrides, message):
    with pytest.raises(pronk.Refused, match=message):
        quick(*overrides)
