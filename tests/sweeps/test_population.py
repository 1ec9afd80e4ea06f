"""Population-based training."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import pronk
from helpers import LOCAL, QUIET, SMALL, checkpoint, configure, result_of, rows, spawned, wait_for
from pronk.analysis.lineage import Lineage, generations_of
from pronk.cli import main
from pronk.config.revise import with_changes
from pronk.store.checkpoints import Checkpoints
from pronk.store.folder import Folder
from pronk.store.reopen import stored_config
from pronk.sweeps.population import perturbing
from pronk.sweeps.population.population import Population

JOB = [*QUIET, *LOCAL, *SMALL, "algo=ppo", "+sweep=pbt", "sweep.population=3", "sweep.every_steps=200", "run_dir=sweep"]
IN_TURN = "sweep.parallel=1"
DECADES = "algo.lr=tag(log,interval(1e-6,1e-1))"


def lineage(folder="sweep"):
    return Lineage.read(Folder.open(folder))


def weights(folder):
    return [result_of(job.path)["weights_sha256"] for job in Folder.open(folder).jobs]


def test_settings_begin_evenly_spread_and_move_by_one_step_within_their_bounds():
    kinds = {
        "rate": FloatDistribution(1e-6, 1e-1, log=True),
        "share": FloatDistribution(0.9, 1.0),
        "count": IntDistribution(2, 8, step=2),
        "word": CategoricalDistribution(["a", "b", "c"]),
    }
    rng = np.random.default_rng(0)
    points = perturbing.spread(kinds, 6, rng)
    assert [float(point["rate"]) for point in points] == [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
    assert sorted(point["word"] for point in points) == list("aabbcc")
    start = {"rate": "0.001", "share": "1.0", "count": "4", "word": "a"}
    moved = [perturbing.perturbed(kinds, start, rng) for _ in range(20)]
    assert {key: {point[key] for point in moved} for key in kinds} == {
        "rate": {"0.000316228", "0.00316228"},
        "share": {"0.99"},
        "count": {"2", "6"},
        "word": {"b"},
    }


@pytest.mark.full
def test_it_beats_every_member_that_is_left_alone_and_its_schedule_replays(store, charts):
    job = ["algo=ppo", "total_steps=12000", "collection.num_envs=8", "eval.episodes=30", "env.id=toys:Aim"]
    population = [
        "+sweep=pbt",
        "algo.lr=tag(log,interval(1e-5,1))",
        "algo.gamma=0.8,0.9",
        "sweep.population=2",
        "sweep.every_steps=2000",
        IN_TURN,
    ]
    assert main([*QUIET, *job, *population, "run_dir=sweep", *store.overrides]) == 0
    history = lineage()
    fixed = [
        (f"algo.lr=[[0,{one['algo.lr']}],[12000,0]]", f"algo.gamma={one['algo.gamma']}")
        for one in history.generations[0].points
    ]
    alone = [pronk.train([*QUIET, *job, *settings]).final_return for settings in fixed]
    assert history.generations[-1].scores[history.winner][0] > max(alone) + 0.05
    parent, *members = store.runs()
    assert [run.data.tags["mlflow.parentRunId"] for run in members] == [parent.info.run_id] * 2
    assert {run.info.status for run in store.runs()} == {"FINISHED"}
    files = {one.path for one in store.client.list_artifacts(parent.info.run_id, "report")}
    assert {"report/lineage.png", "report/schedule.png", "report/schedule.yaml"} <= files
    assert parent.data.tags["pronk.verdict"].startswith(f"member={history.winner} did best")

    Path("experiments").mkdir()
    shutil.copy("sweep/report/schedule.yaml", "experiments")
    replay = pronk.train([*QUIET, "+experiment=schedule"])
    for row in rows(replay.run_dir)[:-1]:
        (stretch,) = (one for one in history.ancestry(history.winner) if one.start <= row["env_steps"] < one.end)
        assert row["algo/lr"] == pytest.approx(stretch.values["algo.lr"][0][1] * (1 - row["env_steps"] / 12000), 1e-4)
    replayed = with_changes(stored_config(Folder(replay.run_dir)), row["env_steps"])
    assert replayed.algo.gamma == stretch.values["algo.gamma"]


def test_a_copy_has_its_parents_weights_optimiser_and_replay_buffer(monkeypatch):
    copy = Population._copy
    copies = []

    def checked(self, parent, member, now):
        copy(self, parent, member, now)
        own, theirs = (checkpoint(self._members[one].path) for one in (member, parent))
        Checkpoints(self._members[member].path).replay.fill(own)
        assert own["learners"][0]["replay"]["rings"]["default"]["pieces"] and own["env_steps"] == theirs["env_steps"]
        assert torch.equal(*(one["optimizers"]["default"]["main"]["second"] for one in (own, theirs)))
        assert torch.equal(*(one["policies"]["default"]["weights"]["q_head.weight"] for one in (own, theirs)))
        copies.append(self._members[member])

    monkeypatch.setattr(Population, "_copy", checked)
    assert main([*JOB, IN_TURN, "algo=dqn", "pipeline=transitions", "pipeline.warmup=0", "model.hidden=[8]"]) == 0
    changes = [json.loads(line) for line in (copies[0].path / "changes.jsonl").read_text().splitlines()]
    assert changes[0]["key"] == "algo.lr" and changes[0]["by"].startswith("a copy of member")


def test_a_member_that_diverges_is_replaced_and_the_winners_schedule_is_a_preset(charts):
    assert main([*JOB, IN_TURN, "algo.lr=1e-3,2e-3,1e15", "model.activation=relu", "model.hidden=[8,8,8]"]) == 0
    first, second, *_ = lineage().generations
    assert first.scores[2] is None and second.parents[2] != 2
    assert Path("sweep/report/lineage.png").exists()
    Path("experiments").mkdir()
    shutil.copy("sweep/report/schedule.yaml", "experiments")
    began = lineage().ancestry(lineage().winner)[0].points("algo.lr")[0][1]
    assert configure("+experiment=schedule").algo.lr(0) == pytest.approx(began)


@pytest.mark.full
def test_a_kill_at_any_stage_changes_nothing(monkeypatch):
    assert main([*JOB, IN_TURN, DECADES, "run_dir=whole"]) == 0
    with spawned(*JOB, DECADES) as process:
        wait_for(lambda: Path("sweep/run.json").exists() and len(generations_of(Folder(Path("sweep")))) > 1)
        process.send_signal(signal.SIGKILL)
        process.wait()
    wait_for(lambda: not any(job.is_in_use for job in Folder.open("sweep").jobs))
    assert Folder.open("sweep").sweep_outcome() == "unfinished"
    take_over = Checkpoints.take_over

    def interrupted(*both):
        take_over(*both)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "take_over", interrupted)
        assert main(["resume=sweep", IN_TURN]) == 130
    assert main(["resume=sweep"]) == 0
    assert [one.parents for one in lineage().generations] == [one.parents for one in lineage("whole").generations]
    assert Folder.open("sweep").sweep_outcome() == "finished" and len(weights("sweep")) == 3
    assert main(["resume=sweep", "total_steps=900"]) == 0
    assert [one.until for one in lineage().generations] == [200, 400, 600, 800, 900]
    assert main(["resume=sweep", "sweep.population=4"]) == main(["resume=sweep", "algo.lr=1e-3,1e-2"]) == 2


@pytest.mark.full
def test_side_by_side_it_ends_with_the_weights_that_it_has_in_turn():
    assert main([*JOB, IN_TURN, "run_dir=in_turn"]) == main(JOB) == 0
    assert weights("in_turn") == weights("sweep")


@pytest.mark.full
def test_two_populations_members_are_not_taken_for_seeds_of_each_other():
    for name in "ab":
        assert main([*JOB, IN_TURN, "sweep.population=2", "total_steps=256", f"run_dir={name}"]) == 0
    assert sorted(row[0] for row in pronk.compare(["a", "b"]).table[1:]) == [
        f"{name}:member={member}" for name in "ab" for member in (0, 1)
    ]


def test_a_key_without_a_schedule_changes_at_its_step_and_on_resume_too():
    class Watch(pronk.Callback):
        def on_report(self, metrics, run):
            seen[metrics["env_steps"]] = run._learner.policies.trainers["default"].algorithm.settings.epochs

    seen = {}
    job = [*QUIET, *LOCAL, *SMALL, "algo=ppo", "changes=[{step:300,key:algo.epochs,value:1}]", "run_dir=run"]
    pronk.train([*job, "checkpoint.every_steps=100", "checkpoint.keep=9"], Watch())
    for later in sorted(Path("run/checkpoints").glob("step*"))[1:]:
        later.unlink()
    for total in (600, 800):
        pronk.train(["resume=run", f"total_steps={total}"], Watch())
    assert all(epochs == (4 if steps < 300 else 1) for steps, epochs in seen.items() if not 300 <= steps < 364)
    with pytest.raises(pronk.Refused, match="is set by changes"):
        pronk.train(["resume=run", "algo.epochs=8"])
    for key in ("model.memory_size,value:3", "algo.epochs,value:0"):
        with pytest.raises(pronk.Refused, match="changes: "):
            pronk.train([*QUIET, "algo=ppo", f"changes=[{{step:1,key:{key}}}]"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep.population=1", "no member to copy from"),
        ("model.memory_size=8,16", "model.memory_size cannot change while a job runs"),
        ("collection.num_envs=8,16", "collection.num_envs cannot change"),
        ("algo=ppo,appo", "algo cannot change"),
        ("algo=ppg algo.architecture=dual,detach", "algo.architecture cannot change"),
        ("seed=0,1", "seed cannot change"),
        ("algo.lr=1e-3", "needs an axis"),
        ("algo.gamma=interval(0.9,1.5)", "must be at most 1"),
        ("sweep.every_steps=10", "less than one update"),
        ("sweep.every_steps=600", "no member would ever be copied"),
        ("sweep.trials=4", "no effect on a population"),
        ("sweep.metric=steps_to_target", "cannot rank members"),
        ("eval.episodes=0", "ranked by evaluation"),
        ("env.factory=games:Sided policies.league=[left]", "sweep.metric=league/rating"),
        ("changes=[{step:9,key:algo.lr,value:0.1}]", "is set by changes"),
        ("sweep.population=null", "no effect without a population"),
        ("engine=rllib", "saves none"),
    ],
)
def test_a_bad_population_is_refused_before_any_job_starts(arguments, message, capsys):
    assert main([*JOB, *arguments.split()]) == 2
    assert message in capsys.readouterr().err and not Path("sweep").exists()
