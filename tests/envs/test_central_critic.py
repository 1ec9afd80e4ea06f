"""MAPPO: a critic that sees more than its agent does."""

import numpy as np
import pytest
import torch

import pronk
from helpers import Bench, quick, rows, train

CENTRAL = ["algo=ppo", "model.central_critic=true"]


def played(*job):
    (rollout,) = Bench(*CENTRAL, "collection.num_envs=1", "collection.rollout_length=6", *job).rollouts()
    return rollout.columns["default"]


def test_without_a_state_it_sees_every_agents_observation():
    columns = played("env.factory=games:Secret")
    expected = np.eye(3)[columns.obs["obs"]].reshape(7, 6)
    assert (columns.obs["central_critic.observations"] == expected[:, None]).all()


def test_it_sees_the_state_and_keeps_the_last_if_that_ends_with_the_agents():
    assert played("env.factory=games:Stated").obs["central_critic.state"][:, 1, 0].tolist() == [0, 1, 1, 0, 1, 1, 0]


def test_an_attribute_that_is_named_state_is_not_taken_for_the_method():
    assert "central_critic.observations" in played("env.factory=pettingzoo.classic.rps_v2:parallel_env").obs


def test_in_a_turn_based_game_it_sees_what_all_see_at_that_move():
    columns = played("env.factory=games:Scripted")
    seen = columns.obs["central_critic.observations"][:-1][columns.valid].reshape(-1, 3, 20)
    assert (seen.argmax(-1) == columns.obs["obs"][:-1][columns.valid][:, None]).all() and len(seen) > 3


@pytest.mark.full
def test_its_critic_explains_what_an_agents_own_cannot():
    job = ["algo=ppo", "env.factory=games:Secret", "algo.gamma=0.01", "total_steps=2e4", "collection.num_envs=16"]
    own, central = (rows(train(*job, f"model.central_critic={flag}").run_dir)[-1] for flag in (False, True))
    assert own["loss/explained_variance"] < 0.1 and central["loss/explained_variance"] > 0.95


@pytest.mark.parametrize("model", ["mlp", pytest.param("lstm", marks=pytest.mark.full)])
def test_the_policy_learns_and_acts_without_what_its_critic_saw(model):
    result = train(
        *CENTRAL, "env.factory=games:Together", f"model={model}", "total_steps=2e4", "collection.num_envs=16"
    )
    policy = pronk.load_policy(result.run_dir)
    assert [policy.act(shown) for shown in (0, 1, 2)] == [0, 1, 2]
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean == 5
    with pytest.raises(Exception, match="central critic"):
        policy.value(0)


@pytest.mark.full
def test_a_saved_policy_keeps_its_own_kind_of_critic_beside_another():
    job = ["algo=ppo", "env.factory=games:Together", "policies.mapping={left:a,right:b}"]
    for saved, fresh in ((True, False), (False, True)):
        first = quick(*job, f"model.central_critic={saved}")
        second = quick(*job, f"model.central_critic={fresh}", f"policies.load.a={first.run_dir}")
        kinds = [pronk.load_policy(second.run_dir, policy=name).blueprint.spaces.is_central for name in "ab"]
        assert kinds == [saved, fresh]
        assert pronk.train([f"resume={second.run_dir}", "total_steps=700"]).env_steps >= 700
        assert pronk.evaluate(second.run_dir, 2).returns


@pytest.mark.full
@pytest.mark.parametrize("algo", ["impala", "ppg"])
def test_it_runs_on_mpe_with_workers_in_other_processes(algo):
    job = ["env.factory=mpe2.simple_spread_v4:parallel_env", "collection=ray_sync", "model.central_critic=true"]
    network = pronk.load_policy(quick(f"algo={algo}", *job, "total_steps=128").run_dir).network
    widths = [next(tower.parameters()).shape[1] for tower in (network.actor, network.critic)]
    assert widths == [18, 18 + 54] and all(torch.isfinite(one).all() for one in network.parameters())


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("", "for several agents"),
        ("env.factory=games:Together model.shared=true", "central_critic needs a critic with a network of its own"),
        ("env.factory=games:Together algo=dqn pipeline=transitions", "central_critic needs a critic"),
    ],
)
def test_it_is_refused_where_it_could_do_nothing(job, message):
    with pytest.raises(pronk.Refused, match=message):
        quick("model.central_critic=true", *job.split())
