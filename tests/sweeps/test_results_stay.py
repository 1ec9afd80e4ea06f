"""A grid, a search and a population lose no result, on a full disk or in a folder with parts missing."""

import json
import shutil
from contextlib import nullcontext

import pytest

import pronk
from disks import contents, damage, files_limited_to
from helpers import LOCAL, QUIET, SMALL, checkpoint, result_of
from pronk.analysis.lineage import generations_of
from pronk.cli import main
from pronk.store.checkpoints import AllCheckpointsDamaged, Checkpoints
from pronk.store.folder import Folder
from pronk.sweeps.executors.task import Task
from pronk.sweeps.search.study import open_study
from reports import without_charts

JOB = [*QUIET, *LOCAL, *SMALL, "env.id=toys:Lucky", "total_steps=128", "sweep.parallel=1"]
KINDS = {
    "grid": ["-m", "env.kwargs.bonus=0,5", "seed=0,1", *JOB],
    "search": ["-m", "env.kwargs.bonus=interval(0,9)", "algo.gamma=0.8,0.9", "sweep.trials=3", *JOB],
    "population": ["+sweep=pbt", "sweep.population=2", "sweep.every_steps=64", *JOB],
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Copies a finished sweep of a kind to `sweep`."""
    home = tmp_path_factory.mktemp("finished")

    def copy(kind):
        if not (home / kind).exists():
            with without_charts():
                assert main([*KINDS[kind], f"run_dir={home / kind}"]) == 0
        return Folder.open(shutil.copytree(home / kind, "sweep"))

    return copy


def results():
    return [result_of(job.path) for job in Folder.open("sweep").jobs]


def weights():
    return [result["weights_sha256"] for result in results()]


def trials():
    return [(one.state.name, one.value) for one in open_study(Folder.open("sweep")).trials]


def fill_disk_for(monkeypatch, is_hit, size=30_000):
    """The jobs that `is_hit` picks find no room for their weights."""
    run = Task.run

    def limited(task, *args, **kwargs):
        with files_limited_to(size) if is_hit(task) else nullcontext():
            return run(task, *args, **kwargs)

    monkeypatch.setattr(Task, "run", limited)


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_sweep_whose_checkpoints_are_gone_keeps_all_else(kind, finished, monkeypatch):
    for job in finished(kind).jobs:
        shutil.rmtree(job.path / "checkpoints")
    before = contents("sweep")
    monkeypatch.delattr("pronk.analysis.reports.report.write_report")  # nothing has changed, so none is drawn
    assert main(["resume=sweep"]) == 0
    if kind != "search":  # whose finished trials never go further
        assert main(["resume=sweep", "total_steps=256"]) == 2
    assert {**contents("sweep"), "run.json": None} == {**before, "run.json": None}
    assert Folder.open("sweep").sweep_outcome() == "finished"


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_result_is_written_again(kind, finished):
    job = finished(kind).jobs[1]
    before = weights()
    (job.path / "result.json").unlink()
    assert main(["resume=sweep"]) == 0 and weights() == before


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_lacks_a_file_is_named_and_not_left_out(kind, name, finished, capsys):
    (missing := finished(kind).jobs[1].path / name).unlink()
    before = contents("sweep")
    more = "sweep.trials=4" if kind == "search" else "total_steps=256"
    further = [] if kind == "grid" else [more]
    assert main(["resume=sweep", *further]) == main(["compare", "sweep"]) == 2
    assert capsys.readouterr().err.count(f"{missing} is missing") == 2 and contents("sweep") == before


@pytest.mark.parametrize("kind", ["grid", "search"])
def test_a_job_whose_folder_is_gone_is_trained_again(kind, finished):
    job = finished(kind).jobs[-1]
    before = weights()
    shutil.rmtree(job.path)
    assert kind == "search" or "folders are gone: 1 of the sweep's jobs" in pronk.compare("sweep").verdict
    assert main(["resume=sweep"]) == 0 and weights() == before and job.path.exists()


def test_an_unfinished_job_without_checkpoints_starts_again_and_keeps_what_it_had(finished):
    job = finished("grid").jobs[0].path
    before = contents(job)
    shutil.rmtree(job / "checkpoints")
    (job / "result.json").unlink()
    assert main(["resume=sweep"]) == 0
    kept = contents(job / "earlier/step-128")
    assert all(kept[name] == before[name] for name in ("policy.pt", "metrics.jsonl"))


def test_a_grid_that_could_not_be_trained_further_keeps_its_results_and_its_overrides(finished, monkeypatch):
    finished("grid")
    before = results()
    with monkeypatch.context() as patch:
        fill_disk_for(patch, lambda task: task.folder.index > 1)
        assert main(["resume=sweep", "total_steps=256"]) == 1
    assert results()[2:] == before[2:]
    assert main(["resume=sweep"]) == 0 and {result["env_steps"] for result in results()} == {256}


@pytest.mark.parametrize(
    "harm",
    [
        lambda log: log + b'{"op_code":4,"wor',
        lambda log: log[: len(log) // 2],
        lambda log: log[: len(log) // 2] + log[log.index(b"\n", len(log) // 2) + 1 :],
        lambda log: b"",
        lambda log: None,
    ],
    ids=["half a line", "cut", "two lines glued", "empty", "deleted"],
)
def test_a_search_goes_on_whatever_became_of_its_journal(harm, finished):
    log = finished("search").path / "search.log"
    before = results()
    scores = trials()
    harmed = harm(log.read_bytes())
    log.unlink() if harmed is None else log.write_bytes(harmed)
    assert main(["resume=sweep", "sweep.trials=4"]) == 0
    assert results()[:3] == before and trials()[:3] == scores and trials()[3][0] == "COMPLETE"
    for job, trial in zip(Folder.open("sweep").jobs, open_study(Folder.open("sweep")).trials, strict=True):
        assert job.read_config()["env"]["kwargs"]["bonus"] == pytest.approx(trial.params["env.kwargs.bonus"], 1e-3)


@pytest.mark.parametrize("room", [10, pytest.param(300, marks=pytest.mark.full), 100_000])
def test_a_full_disk_costs_a_search_no_trial(room, finished, capsys):
    log = finished("search").path / "search.log"
    with files_limited_to(log.stat().st_size + room):
        assert main(["resume=sweep", "sweep.trials=5"]) == 1
    assert "resume=sweep" in capsys.readouterr().err.splitlines()[-1]
    assert all(map(json.loads, log.read_text().splitlines()))
    assert main(["resume=sweep"]) == 0
    assert [state for state, _ in trials()] == ["COMPLETE"] * 5
    assert [result["status"] for result in results()] == ["finished"] * 5


@pytest.mark.parametrize("until", [pytest.param(64, marks=pytest.mark.full), 128])
def test_a_member_whose_save_failed_is_run_again(until, finished, monkeypatch):
    whole = generations_of(finished("population"))
    expected = weights()
    shutil.rmtree("sweep")
    with monkeypatch.context() as patch:
        fill_disk_for(patch, lambda task: (task.folder.index, task.pause_at) == (1, until))
        assert main([*KINDS["population"], "run_dir=sweep"]) == 1
    assert Folder.open("sweep").sweep_outcome() != "finished"
    assert main(["resume=sweep"]) == 0
    assert weights() == expected and generations_of(Folder.open("sweep")) == whole


def test_a_copy_takes_the_newest_whole_checkpoint_or_none(finished):
    parent, member = finished("grid").jobs[:2]
    pronk.train([f"resume={parent.path}", "total_steps=192"])
    older, newest = sorted(parent.path.glob("checkpoints/step-*"))
    damage(newest)
    Checkpoints(member.path).take_over(Checkpoints(parent.path))
    assert (member.path / "checkpoints" / older.name).read_bytes() == older.read_bytes()
    damage(older)
    with pytest.raises(AllCheckpointsDamaged):
        Checkpoints(member.path).take_over(Checkpoints(parent.path))
    assert checkpoint(member.path)["env_steps"] == 128


def test_a_finished_sweep_asks_mlflow_once_for_all_its_jobs(store, monkeypatch):
    assert main(["-m", "seed=0,1", *JOB, "run_dir=sweep", *store.overrides]) == 0
    sent = []
    monkeypatch.setattr("pronk.sweeps.catch_up.upload", lambda job, *_: sent.append(job.index))
    store.client.delete_run(Folder.open("sweep").jobs[1].mlflow_run_id)
    assert main(["resume=sweep"]) == 0 and sent == [1]
