import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import pronk
from helpers import LOCAL, QUIET, ROOT, SMALL, spawned, wait_for
from pronk.cli import main
from pronk.store.folder import Folder

JOB = [*QUIET, *LOCAL, *SMALL, "env.id=toys:Lucky", "total_steps=128", "sweep.parallel=1", "run_dir=sweep"]


def results(sweep="sweep"):
    return {job.manifest["name"]: (job.path / "result.json").read_text() for job in Folder.open(sweep).jobs}


def test_a_finished_sweep_grows_by_seeds_values_and_axes_and_runs_only_what_is_new():
    assert main(["-m", "algo.gamma=0.8,0.9", "seed=0", *JOB]) == 0
    before = results()
    assert main(["resume=sweep", "seed=0,1", "algo.gamma=0.90,0.7"]) == 0
    assert set(results()) - set(before) == {f"gamma={g},seed=1" for g in (0.7, 0.8, 0.9)} | {"gamma=0.7,seed=0"}
    assert results().items() >= before.items()
    assert main(["resume=sweep", "algo.gamma=2,0.6"]) == 2 and len(results()) == 6
    runs = pronk.sweep({"resume": "sweep"}, grid={"algo.lam": np.array([0.95, 0.5])}).runs
    assert sorted(runs["algo.lam"]) == [0.5] * 6 + [0.95] * 6


def test_new_jobs_are_as_the_old_ones_were_whatever_the_files_say_now():
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text("algo: {lam: 0.5}")
    assert main(["-m", "+experiment=mine", "algo=ppo,impala", *JOB]) == 0
    Path("experiments/mine.yaml").write_text("algo: {lam: 0.1}")
    assert main(["resume=sweep", "total_steps=256"]) == main(["resume=sweep", "seed=1", "algo=appo"]) == 0
    configs = [job.read_config() for job in Folder.open("sweep").jobs]
    assert len(configs) == 6 and {(one["total_steps"], one["algo"]["lr"][1][0]) for one in configs} == {(256, 256)}
    assert {one["algo"]["lam"] for one in configs if one["algo"]["name"] != "appo"} == {0.5}


def test_a_sweep_of_the_first_release_grows():
    shutil.copytree(ROOT / "tests/releases/format_1/sweep", "sweep")
    before = pronk.compare("sweep").runs
    after = pronk.sweep(["resume=sweep", "seed=7", "sweep.parallel=1", *QUIET[:2]]).runs
    assert set(after["setting"]) == set(before["setting"]) and len(after) == len(before) + before["setting"].nunique()


@pytest.mark.full
def test_seeds_are_added_to_the_undecided_alone_and_a_kill_changes_no_verdict():
    sweep = ["-m", "env.kwargs.bonus=0,0.01,50", "seed=0,1", "sweep.max_seeds=9", *JOB]
    assert main([*sweep, "run_dir=whole"]) == 0
    whole = pronk.compare("whole")
    assert whole.runs.groupby("env.kwargs.bonus").size().tolist() == [9, 9, 6]
    assert whole.verdict.startswith("bonus=50 is the best of 3 in final return")
    with spawned(*sweep) as process:
        wait_for(lambda: list(Path().glob("sweep/0008*/result.json")))
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
    shutil.rmtree(Folder.open("sweep").jobs[-1].path)  # as if it had come while the round's folders were made
    assert main(["resume=sweep"]) == 0
    first, second = (json.loads(Path(one, "report/comparison.json").read_text()) for one in ("whole", "sweep"))
    assert first == second


def test_a_sweep_over_the_users_envs_notes_a_random_policys_level_on_each():
    found = pronk.sweep(JOB, grid={"env.id": ["toys:Lucky", "toys:VeryLucky"], "env.kwargs.bonus": [5, 9]})
    levels = json.loads(Path("sweep/report/comparison.json").read_text())["random_returns"]
    assert levels == {"toys:Lucky": pytest.approx(5.5, rel=0.1), "toys:VeryLucky": pytest.approx(5500, rel=0.1)}
    assert [row[0] for row in found.table[1:3]] == ["bonus=9", "bonus=5"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sweep.max_seeds=600", "limit of 1000 jobs"),
        ("sweep.metric=steps_to_target", "needs a target"),
        ("sweep.metric=area", "is not final, auc"),
    ],
)
def test_what_could_never_end_in_a_verdict_is_refused_at_once(override, message):
    with pytest.raises(pronk.Refused, match=message):
        pronk.sweep([*JOB, override], grid={"algo.gamma": [0.8, 0.9]})
    assert not Path("sweep").exists()


def test_jobs_that_a_limit_stopped_go_on_once_it_is_lifted():
    assert main(["-m", "seed=0,1", *JOB, "total_steps=640", "stop.seconds=1e-6"]) == 0
    assert pronk.compare("sweep").runs["env_steps"].max() < 640
    assert pronk.sweep(["resume=sweep", "stop.seconds=null"]).runs["env_steps"].min() >= 640


def test_finished_jobs_that_cannot_go_further_keep_their_results(capsys):
    assert main(["-m", "seed=0,1", *JOB]) == 0
    before = results()
    assert main(["resume=sweep", "total_steps=256", "env.kwargs.no_such_argument=1"]) == 1
    assert results() == before and "no_such_argument" in capsys.readouterr().err


@pytest.mark.full
def test_seeds_that_are_added_by_hand_pay_for_the_look():
    def p_value(sweep):
        return pronk.compare(sweep).pairs[0].p_value

    assert main(["-m", "env.kwargs.bonus=0,50", "seed=range(5)", *JOB, "run_dir=planned"]) == 0
    assert main(["-m", "env.kwargs.bonus=0,50", "seed=range(4)", *JOB]) == 0
    assert main(["resume=sweep", "seed=4"]) == 0
    assert 2 / 252 < p_value("planned") < p_value("sweep") / 2
    assert main(["resume=planned", "total_steps=256"]) == 0  # so does training on, once the scores have been seen
    assert p_value("planned") > p_value("sweep")
