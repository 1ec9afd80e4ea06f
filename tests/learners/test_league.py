"""Self-play against a pool of past snapshots."""

import csv
import dataclasses
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import pronk
from helpers import ROOT, Bench, checkpoint, quick, rows, train
from pronk.cli import main
from pronk.collection.runner import Runner
from pronk.learners.league import League
from pronk.rollout import Game, Snapshot

RPS = ["algo=ppo", "env.factory=games:RockPaperScissors", "policies.league=[player_1]"]


def always(bench, action):
    with torch.no_grad():
        bench.policy.head("action").bias.copy_(100 * torch.eye(3)[action])
    return bench.policy.flat_weights()


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_an_opponent_plays_a_whole_episode_on_either_side_and_teaches_nothing(backend):
    job = ["env.factory=games:Sided", "policies.league=[right]", "collection.rollout_length=5"]
    bench = Bench("algo=ppo", *job, "collection.num_envs=16", f"engine.backend={backend}")
    own = {"default": always(bench, 1)}
    with closing(Runner(bench.job.plan, 0)) as runner:  # the league has another member for each rollout
        played = [
            runner.rollout(Snapshot(0, own | {name: always(bench, action)}, opponents={name: 1.0}))
            for name, action in [("weak", 0), ("strong", 2)] * 4
        ]
    actions, valid = (
        np.concatenate([getattr(one.columns["default"], x) for one in played]) for x in ("actions", "valid")
    )
    actions, valid = (x.reshape(5, 8, 16, 2)[:, :7] for x in (actions, valid))  # episode, step, env, side
    assert (actions[valid] == 1).all() and (valid.sum(-1) == 1).all() and (valid == valid[:, :1]).all()
    assert 0.3 < valid[..., 0].mean() < 0.7
    theirs = actions[~valid].reshape(5, 7, 16)
    assert (theirs == np.array([0, 2, 2, 0, 0])[:, None, None]).all()
    games = [game for one in played for game in one.info.games]
    assert set(games) == {Game("weak", 1), Game("strong", 0)} and len(games) == 80
    assert {*np.concatenate([one.info.episodes.returns["default"] for one in played])} == {7, -7}


def test_in_a_turn_based_game_only_the_learners_moves_are_learned():
    job = ["env.factory=games:Scripted", "policies.league=[b]", "collection.rollout_length=4"]
    bench = Bench("algo=ppo", *job, "collection.num_envs=8")
    snapshot = Snapshot(0, {"default": always(bench, 1), "old": always(bench, 2)}, opponents={"old": 1.0})
    with closing(Runner(bench.job.plan, 0)) as runner:
        played = [runner.rollout(snapshot).columns["default"] for _ in range(9)]
    assert all((one.actions[one.valid] == 1).all() for one in played)
    assert set(np.concatenate([one.obs["obs"][:-1][one.valid] for one in played])) == {0, 1, 2, 3, 4}


def test_members_are_bounded_spread_drawn_by_their_wins_and_rated():
    bench = Bench(*RPS)
    settings = dataclasses.replace(bench.job.config.policies, league_size=5, league_every_steps=10)
    league = League(settings, 1000, bench.trainer, None)
    for steps in range(0, 1001, 5):
        league.advance(steps)
    ages = [member.env_steps for member in league.members]
    assert (len(ages), ages[0], ages[-1]) == (5, 0, 1000) and max(np.diff(ages)) <= 500
    names = [member.name for member in league.members]
    shares = dict(zip(names, [1, 0.9, 0.8, 0.6, 0.5], strict=True))
    league.add([Game(name, float(game < 1000 * share)) for name, share in shares.items() for game in range(1000)])
    chances = league.add_opponents(Snapshot(0, {})).opponents
    assert list(chances.values()) == pytest.approx(np.array([0.05, 0.1, 0.2, 0.4, 0.5]) / 1.25, abs=0.002)
    assert league.rating == pytest.approx(1000 + 400 * np.log10(0.76 / 0.24), abs=1)


def test_its_rating_rises_and_its_table_and_snapshots_show_who_beats_whom():
    job = ["algo=ppo", "env.factory=games:Sided", "policies.league=[r*]", "policies.league_size=4"]
    run_dir = train(*job, "total_steps=2e4", "collection.num_envs=16").run_dir
    assert rows(run_dir)[-1]["league/rating"] > 1300 and max(row["league/size"] for row in rows(run_dir)) == 4
    with (run_dir / "league/table.csv").open(encoding="utf-8-sig") as file:
        table = {row["snapshot"]: row for row in csv.DictReader(file)}
    first, second, *_ = table
    assert float(table[second][first]) + float(table[first][second]) == pytest.approx(1)
    assert np.mean([float(row[first]) for row in table.values() if row[first]]) > 0.8
    assert len(list(run_dir.glob("league/*.pt"))) == 4
    assert pronk.load_policy(run_dir / f"league/{first}.pt").probabilities(0).max() < 0.4
    assert [pronk.load_policy(run_dir).act(side) for side in (0, 1)] == [2, 2]


def test_it_can_be_checked():
    assert main(["check", *RPS]) == 0


def test_a_resume_has_the_same_league():
    first = quick(*RPS, "policies.league_every_steps=200", "total_steps=900")
    before = checkpoint(first.run_dir)["league"]
    rating = rows(first.run_dir)[-1]["league/rating"]
    pronk.train([f"resume={first.run_dir}"])
    assert rows(first.run_dir)[-1]["league/rating"] == rating != 1000
    pronk.train([f"resume={first.run_dir}", "total_steps=1500"])
    after = checkpoint(first.run_dir)["league"]["members"]
    assert len(after) > len(before["members"]) == 5
    for old, new in zip(before["members"], after, strict=False):
        assert (old["rating"], old["scores"]) == (new["rating"], new["scores"])
        assert all(torch.equal(one, new["stored"]["weights"][name]) for name, one in old["stored"]["weights"].items())
    with pytest.raises(pronk.Refused, match="league cannot change on resume"):
        pronk.train([f"resume={first.run_dir}", "policies.league=[]"])


@pytest.mark.parametrize(
    "job",
    [
        "algo=impala collection=ray_async pipeline=threaded collection.workers=2",
        "algo=appo model=gru collection=local_async pipeline=circular model.central_critic=true",
        "algo=dqn pipeline=transitions pipeline.warmup=0 model.hidden=[8]",
        pytest.param("learners=allreduce", marks=pytest.mark.full),
    ],
)
def test_it_plays_in_every_kind_of_job(job):
    result = quick(*RPS, "policies.league_size=3", *job.split(), "total_steps=1500")
    last = rows(result.run_dir)[-1]
    assert last["league/size"] == 3 and 0.2 < last["league/win_rate"] < 0.8
    assert last["speed/agent_steps"] == result.env_steps


@pytest.mark.full
def test_its_mixture_is_far_less_exploitable_than_self_plays_last_policy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from populations import exploitability

    job = ["algo=ppo", "env.factory=populations:RockPaperScissors", "total_steps=2e5"]
    alone = exploitability(train(*job).run_dir)
    assert exploitability(*train(*job, "policies.league=[right]").run_dir.glob("league/*.pt")) < min(0.2, alone / 3)


@pytest.mark.full
def test_a_perfect_player_cannot_beat_it_at_tic_tac_toe(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from populations import losses_to_perfect

    assert max(losses_to_perfect(train("+experiment=tictactoe_league").run_dir)) <= 0.01


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("env.factory=null", "needs a game of several agents, and CartPole-v1 has one"),
        ("policies.league=[nobody]", "nobody matches no agent. The env has player_0, player_1"),
        ("policies.league=[player_*]", "leaves none to learn"),
        ("policies.mapping={player_0:a,player_1:b}", "Remove policies.mapping"),
        ("policies.league=[] policies.league_size=5", "league_size has no effect"),
        ("policies.league_size=1", "at least 2"),
    ],
)
def test_a_league_that_cannot_be_played_is_refused(job, message):
    with pytest.raises(pronk.Refused, match=message):
        quick(*RPS, *job.split())
    assert not Path("outputs").exists()
