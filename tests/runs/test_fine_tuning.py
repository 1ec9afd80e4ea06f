"""Starting from what exists: a controller's episodes, frozen weights, a warm-up, and a pull to the loaded policy."""

import minari
import numpy as np
import pytest

import pronk
from helpers import checkpoint, quick, rows
from pronk.cli import main

JOB = ["algo=ppo", "env.id=toys:Throttle", "algo.lr=0.01"]
SEEN = np.arange(10, dtype=np.float32)[:, None]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return quick(*JOB, "total_steps=200", f"run_dir={tmp_path_factory.mktemp('first')}/run")


def actions(run):
    return pronk.load_policy(run.run_dir).act(SEEN)


def moved(first, second):
    before, after = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in (first, second))
    return {name.split(".")[0] for name in before if not before[name].equal(after[name])}


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_controller_is_recorded_cloned_and_evaluated_before_it_is_fine_tuned(capsys):
    assert main(["record", "toys:Opening", "env.id=toys:Throttle", "--episodes", "20", "--out", "data"]) == 0
    assert "20 episodes of the controller, with a mean return of 7.2" in capsys.readouterr().out
    episode = minari.MinariDataset("data/data")[19]
    np.testing.assert_allclose(episode.actions[:, 0], np.arange(1, 11) / 10, atol=1e-6)
    assert episode.observations[:, 0].tolist() == list(range(11)) and episode.terminations[-1]
    quiet = ["tracking.enabled=false", "report.progress=false", "engine.threads=1"]
    clone = pronk.train(["algo=bc", "env.id=toys:Throttle", "collection.dataset=data", "total_steps=1e5", *quiet])
    tuned = quick(*JOB, f"policies.load.default={clone.run_dir}", "report.progress=true")
    assert rows(tuned.run_dir)[0]["env_steps"] == 0
    assert rows(tuned.run_dir)[0]["eval/return_mean"] == tuned.first_eval_return_mean == pytest.approx(7.2, abs=0.5)
    said = " ".join(capsys.readouterr().out.split())
    assert (
        " at step 0)" in said and "Loaded actor, the observations' scale from" in said and "Not loaded: critic," in said
    )


@pytest.mark.parametrize("held", ["model.freeze=[actor]", "algo.critic_steps=1e4"])
def test_only_the_critic_learns_while_the_actor_is_held(held, first):
    second = quick(*JOB, f"policies.load.default={first.run_dir}", held)
    assert moved(first, second) == {"critic", "value_head"} and np.array_equal(actions(first), actions(second))


def test_a_resume_keeps_what_was_loaded_and_a_comparison_names_it(first):
    tuned = quick(*JOB, f"policies.load.default={first.run_dir}")
    compared = pronk.compare([tuned.run_dir, quick(*JOB).run_dir])
    assert sorted(one.name for one in compared.analysis.scored) == [f"load={first.run_dir}", "load=none"]
    resumed = pronk.train([f"resume={tuned.run_dir}", "total_steps=900"])
    assert resumed.loaded == tuned.loaded != {}
    assert resumed.first_eval_return_mean == tuned.first_eval_return_mean is not None


def test_a_pattern_freezes_some_layers_and_a_wrong_one_lists_the_names(first):
    second = quick(*JOB, f"policies.load.default={first.run_dir}", "model.freeze=[*.hidden.*]")
    assert moved(first, second) - {"inputs"} == {"action_head", "value_head", "log_std"}
    with pytest.raises(pronk.Refused, match=r"no weight's name fits acter\. They are under .*actor\.action_head"):
        quick(*JOB, "model.freeze=[acter]")


def test_the_actor_learns_after_the_warm_up_even_across_a_resume(first):
    second = quick(*JOB, f"policies.load.default={first.run_dir}", "algo.critic_steps=700")
    later = pronk.train([f"resume={second.run_dir}", "total_steps=1200"])
    assert later.backend == "compiled" and "actor" in moved(first, later)
    assert [row["env_steps"] for row in rows(later.run_dir)].count(0) == 1


@pytest.mark.parametrize("algo", ["ppo", pytest.param("impala", marks=pytest.mark.full)])
def test_a_kl_penalty_keeps_the_policy_near_the_loaded_one(algo, first):
    job = [*JOB, f"algo={algo}", f"policies.load.default={first.run_dir}"]
    free, held = (quick(*job, f"algo.loaded_kl_coeff={weight}") for weight in (0, 30))
    assert np.abs(actions(held) - actions(first)).mean() < 0.3 * np.abs(actions(free) - actions(first)).mean()
    assert rows(held.run_dir)[-2]["loss/loaded_kl"] > 0 and held.backend == "compiled"
    with pytest.raises(pronk.Refused, match=r"Set policies\.load\.default"):
        quick(*JOB, "algo.loaded_kl_coeff=1")
