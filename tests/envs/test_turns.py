"""Turn-based games."""

import numpy as np
import pytest
import torch
from pettingzoo.classic import tictactoe_v3

import pronk
from helpers import Bench, assert_adds_up, quick, rows, train
from pronk.collection.ledger import Ledger
from pronk.data.loader import Loader
from pronk.errors import EnvFault

APART = ["env.factory=games:Scripted", "policies.mapping={a:a,b:b,c:c}"]


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("length", [1, 2, 5, 9])
def test_a_column_holds_its_players_own_moves_with_all_that_each_earned(length, cut):
    """The order is a b a a b, and c never moves."""
    rollouts = Bench(*APART, f"env.kwargs.cut={cut}", f"collection.rollout_length={length}").rollouts(12)
    games = {
        "a": [(0, 101, 2, False), (2, 3, 3, False), (3, 104, 5, True)],  # seen, reward, seen next, and whether it ended
        "b": [(1, 202, 4, False), (4, 5, 5, True)],
        "c": [],
    }
    for name, game in games.items():
        moves = []
        for own in (rollout.columns[name].map(lambda x: x[:, 3]) for rollout in rollouts):
            for t in np.flatnonzero(own.valid):
                seen, over = own.obs["obs"], own.obs["obs"][t + 1] == 5
                moves.append((seen[t], own.rewards[t], seen[t + 1], over))
                waits = not over and t + 1 < length and not own.valid[t + 1]  # no trace may run into the padding
                assert (own.terminated[t], own.truncated[t]) == (over and not cut, (over and cut) or waits)
                assert own.starts[t] == (seen[t] == game[0][0])
        assert moves == game * 2 * length
    episodes = [rollout.info.episodes for rollout in rollouts]
    assert {name: {r for one in episodes for r in one.returns[name]} for name in games} == {
        "a": {208},
        "b": {307},
        "c": {500},
    }
    assert sum(rollout.info.steps for rollout in rollouts) == 8 * 5 * 2 * length


@pytest.mark.parametrize("model", ["mlp", pytest.param("lstm", marks=pytest.mark.full)])
def test_a_move_that_waits_across_rollouts_keeps_its_action_its_probability_and_its_memory(model):
    bench = Bench(
        "env.factory=games:Scripted", "env.kwargs.order=abbbcabca", "collection.rollout_length=3", f"model={model}"
    )
    bench.shake(size=0.3)
    for rollout in bench.rollouts(10):
        columns = Loader(torch.device("cpu"), Ledger())([rollout]).columns["default"]
        again = bench.policy.dist(columns).log_prob(columns.actions)
        torch.testing.assert_close(again[columns.valid], columns.log_probs[columns.valid], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("collection=ray_async pipeline=replay pipeline.warmup=0", marks=pytest.mark.full),
        "algo=ppg algo.policy_iterations=2",
    ],
)
def test_a_turn_based_game_runs_in_other_modes_even_for_a_player_who_never_moves(mode):
    result = quick(*APART, *mode.split())
    assert_adds_up(result)
    assert result.policies["b"]["eval_return_mean"] == 307


def test_an_empty_mask_is_a_waiting_player_unless_nobody_can_move():
    assert rows(quick("env.factory=games:Waiting").run_dir)[-1]["episode/success_rate"] == 0.5
    with pytest.raises(EnvFault, match="allows no action"):
        quick("env.factory=games:Waiting", "env.kwargs.stuck=true")


@pytest.mark.full
def test_self_play_learns_tic_tac_toe():
    policy = pronk.load_policy(train("+experiment=tictactoe_ppo").run_dir)
    env, rng, losses = tictactoe_v3.env(), np.random.default_rng(0), 0
    for game in range(1000):
        env.reset()
        ours = env.possible_agents[game % 2]
        for agent in env.agent_iter():
            obs, reward, over, _, _ = env.last()
            legal = np.flatnonzero(obs["action_mask"])
            action = None if over else policy.act(obs) if agent == ours else rng.choice(legal)
            assert over or action in legal
            losses += agent == ours and reward < 0
            env.step(action)
    assert losses < 50
