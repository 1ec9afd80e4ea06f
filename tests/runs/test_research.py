"""Metrics from info, curricula, evaluation's variants, and which policy is the best."""

import pytest

import pronk
from helpers import Bench, checkpoint, quick, rows, train
from pronk.cli import main
from pronk.store import archive

PAID = ["env.id=quirks:Paid", "collection.rollout_length=6"]  # an episode and its reset, so 40 steps an update


@pytest.mark.parametrize("job", ["env.vectorization=native", "env.vectorization=python collection=ray_sync"])
def test_metrics_come_from_each_episodes_last_info(job):
    result = quick(
        "env.id=quirks:Scored-v0", "env.info=[fuel]", "collection.rollout_length=24", "total_steps=320", *job.split()
    )
    last = rows(result.run_dir)[-1]
    assert (last["episode/success_rate"], last["episode/fuel_mean"]) == (0.25, 5)
    assert (last["eval/success_rate"], last["eval/fuel_mean"]) == (1, 5)  # each copy's first episode succeeds
    assert len(checkpoint(result.run_dir)["progress"]["last_info"]["fuel"]) == 64


def test_an_info_key_that_never_comes_or_is_no_number_is_named(caplog):
    quick("env.id=quirks:Scored", "env.info=[feul]")
    assert "env.info names feul, but no episode" in caplog.text
    with pytest.raises(pronk.errors.EnvFault, match=r"info \(note\) 'text', which is not one number"):
        quick("env.id=quirks:Scored", "env.info=[note]")


class Prizes(pronk.Callback):
    """Notes each batch's reward, and may raise the prize."""

    def __init__(self, raises_at=None):
        self.seen, self.raises_at = [], raises_at

    def on_batch(self, batch, policy):
        self.seen += batch.rewards[batch.valid].unique().tolist()

    def on_report(self, metrics, run):
        if metrics["env_steps"] == self.raises_at:
            run.set("env.schedule.prize", 9)
            with pytest.raises(pronk.Refused, match=r"no attribute prise to set\. Did you mean env\.schedule\.prize"):
                run.set("env.schedule.prise", 9)


@pytest.mark.parametrize("collection", ["local_sync", "ray_sync"])
def test_a_schedule_reaches_every_training_copy_through_wrappers_and_across_a_resume(collection):
    """An episode pays what the prize was at its reset, which is in the rollout before."""
    job = [
        *PAID,
        f"collection={collection}",
        "collection.workers=2",
        "env.wrappers=[gymnasium.wrappers.FlattenObservation]",
    ]
    first = quick(*job, "+env.schedule.prize=[[0,2],[200,7]]", "total_steps=120", callback=(prizes := Prizes()))
    second = pronk.train([f"resume={first.run_dir}", "total_steps=280"], prizes)
    assert prizes.seen == [2, 2, 3, 5, 5, 6, 7]
    assert [row["env/prize"] for row in rows(second.run_dir)] == [3, 4, 5, 6, 7, 7, 7]
    assert second.eval_return_mean == 5  # evaluation has the env as env.kwargs make it


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("learners", ["single", "allreduce"])
def test_a_callback_sets_a_curriculum_that_a_resume_keeps(learners):
    first = quick(*PAID, f"learners={learners}", "total_steps=1600", callback=(prizes := Prizes(raises_at=160)))
    assert (prizes.seen[0], prizes.seen[-1], first.return_mean) == (1, 9, 45)
    pronk.train([f"resume={first.run_dir}", "total_steps=1680"], again := Prizes())
    assert set(again.seen) == {9}


def test_a_schedule_sets_a_vector_envs_attribute_and_one_that_is_not_there_is_refused():
    assert Bench().job.plan.recipe.native
    assert quick("env.schedule.x_threshold=0.001").return_mean < 3
    with pytest.raises(pronk.Refused, match=r"Did you mean env\.schedule\.gravity"):
        quick("env.schedule.gravty=1")


def test_variants_are_evaluated_during_a_run_and_afterwards_with_overrides(capsys):
    result = quick(
        *PAID, "env.kwargs.max_episode_steps=4", "+eval.variants.rich.kwargs.prize=3", "eval.every_steps=300"
    )
    evaluated = [row for row in rows(result.run_dir) if "eval/return_mean" in row]
    assert [(row["eval/return_mean"], row["eval/rich/return_mean"]) for row in evaluated] == [(4, 12)] * 2
    played = pronk.evaluate(
        result.run_dir, episodes=3, overrides=["env.kwargs.prize=2", "eval.variants.poor.kwargs.prize=0"]
    )
    assert (played.return_mean, played.returns) == (8, [8, 8, 8])
    assert {name: one.return_mean for name, one in played.variants.items()} == {"rich": 12, "poor": 0}
    assert main(["eval", str(result.run_dir), "--episodes", "1", "env.kwargs.prize=5"]) == 0
    assert capsys.readouterr().out.splitlines()[::2] == [
        "return 20.0 (min 20.0, max 20.0)",
        "rich:",
        "  over 1 episodes of mean length 4",
    ]
    assert main(["eval", str(result.run_dir), "algo.lr=1"]) == 2


@pytest.mark.parametrize(("kwargs", "message"), [("obs:nested", "has other spaces"), ("level:1", "cannot be made")])
def test_a_variant_that_cannot_be_played_is_refused_before_training(kwargs, message):
    with pytest.raises(pronk.Refused, match=f"eval.variants.odd.*{message}"):
        quick("env.id=toys:Shapes-v0", f"eval.variants.odd.kwargs={{{kwargs}}}")


def test_evaluation_by_sampling_scores_as_the_policys_probabilities_say():
    result = quick("env.id=toys:Bandit-v0", "total_steps=64", "eval.greedy=false", "eval.episodes=800")
    expected = pronk.load_policy(result.run_dir).probabilities([1.0]) @ [0, 1, 4]
    assert result.eval_return_mean == pytest.approx(expected, abs=0.2) and 1.2 < expected < 3.5
    assert pronk.evaluate(result.run_dir, overrides=["eval.greedy=true"]).return_mean == 4


def test_lucky_first_episodes_neither_pin_the_best_policy_nor_stop_the_run():
    """More than a window of them end before any other does."""
    job = ["env.id=quirks:Lucky", "algo=ppo", "collection.num_envs=256", "total_steps=30000", "stop.return_mean=500"]
    result = quick(*job, "report.every_steps=1")
    assert rows(result.run_dir)[0]["episode/return_mean"] == 1000 and result.stopped_by == "total_steps"
    assert archive.read(result.run_dir / "checkpoints/best.pt")["env_steps"] > 20000


def test_the_example_study_runs_end_to_end(examples, capsys):
    assert main(["check", "+experiment=reach"]) == 0
    assert "for the critic alone" in capsys.readouterr().out
    result = train("+experiment=reach")
    first, *_, last = rows(result.run_dir)
    assert (first["env/distance"] < 0.3, last["env/distance"]) == (True, 1)
    assert last["eval/success_rate"] >= 0.95 and 0.2 < last["eval/hard/success_rate"] < last["eval/success_rate"]
    assert last["eval/gap_mean"] < 0.11
    assert pronk.load_policy(result.run_dir).act({"to_goal": [1, 0]})[0] > 0.5
