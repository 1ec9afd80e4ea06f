"""The folder is the record, and MLflow can always be rebuilt from it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, Store, configure, quick, result_of, rows, spawned, wait_for
from pronk.cli import main
from pronk.store.folder import Folder
from pronk.tracking.mlflow import download, mlflow_store

TRACKED = "tracking.enabled=true"
SWEEP = ["-m", "seed=0,1,2", "sweep.parallel=1", *QUIET, *LOCAL, *SMALL, "run_dir=sweep"]


def assert_agrees(run_dir, database="mlflow.db"):
    store, result = Store(f"sqlite:///{Path(database).resolve()}"), result_of(run_dir)
    run = store.client.get_run(result["mlflow_run_id"])
    assert (run.info.status, run.info.lifecycle_stage) == (result["status"].upper(), "active")
    assert store.history(run.info.run_id, "speed/updates") == [
        (row["env_steps"], row["speed/updates"]) for row in rows(run_dir)
    ]
    copy = Path(database).resolve().parent / "mlartifacts" / run.info.run_id / "artifacts"
    assert run.info.artifact_uri == copy.as_uri() and json.loads((copy / "result.json").read_text()) == result


@pytest.mark.full
def test_a_store_that_is_killed_while_it_is_made_is_not_there():
    with spawned(*LOCAL, *SMALL) as process:
        wait_for(lambda: any(path.stat().st_size for path in Path().glob(".mlflow.db.making-" + "?" * 32)))
        process.kill()
    assert not Path("mlflow.db").exists()
    assert_agrees(quick(TRACKED).run_dir)
    assert not list(Path().glob(".mlflow.db*"))


@pytest.mark.full
def test_a_store_that_mlflow_cannot_upgrade_is_left_as_it_is():
    with closing(sqlite3.connect("mlflow.db")) as store:
        store.executescript("CREATE TABLE experiments (x); CREATE TABLE runs (x); INSERT INTO runs VALUES (1);")
    before = Path("mlflow.db").read_bytes()
    with pytest.raises(pronk.Refused, match=r"cannot be opened.*Set tracking.uri"):
        quick(TRACKED)
    assert Path("mlflow.db").read_bytes() == before


@pytest.mark.full
def test_a_deleted_run_a_deleted_store_a_copy_and_a_move(monkeypatch):
    """One test, since each new store takes seconds to make."""
    Path("project").mkdir()
    monkeypatch.chdir("project")
    first = quick(TRACKED, "run_dir=a")
    Store(f"sqlite:///{Path('mlflow.db').resolve()}").client.delete_run(first.mlflow_run_id)
    assert main(["upload", "a"]) == 0
    assert_agrees("a")
    Path("mlflow.db").unlink()
    assert main(["upload", "a"]) == 0
    assert_agrees("a")

    own = result_of("a")["mlflow_run_id"]
    shutil.copytree("a", "copy")
    assert pronk.train(["resume=copy", "total_steps=900"]).mlflow_run_id != own
    assert_agrees("copy")
    assert_agrees("a")
    Path("a").rename("moved")
    assert pronk.train(["resume=moved", "total_steps=800"]).mlflow_run_id == own

    monkeypatch.chdir("..")
    monkeypatch.chdir(Path("project").rename("renamed"))
    uri = mlflow_store.locate(None)
    assert download.fetch(own, uri, Path("scratch").resolve()).read_config()["total_steps"] == 800
    anew = pronk.train(["resume=moved", "total_steps=1000"]).mlflow_run_id
    assert_agrees("moved")
    assert_agrees(quick(TRACKED).run_dir)
    assert main(["upload", "copy"]) == 0
    assert_agrees("copy")
    client = Store(uri).client
    names = [client.get_experiment(client.get_run(one).info.experiment_id).name for one in (own, anew)]
    assert names == ["pronk (before move 1)", "pronk"]
    assert not Path("../project").exists()


@pytest.mark.full
def test_a_resumed_sweep_closes_a_job_that_was_killed_between_its_end_and_its_upload(store):
    assert main([*SWEEP, *store.overrides]) == 0
    job = Folder.open("sweep").jobs[1]
    store.client.update_run(run_id := result_of(job.path)["mlflow_run_id"], status="RUNNING")
    shutil.rmtree(store.client.get_run(run_id).info.artifact_uri.removeprefix("file://"))
    ended = {run.info.run_id: run.info.end_time for run in store.runs()[1:]}
    assert main(["resume=sweep"]) == 0
    assert_agrees(job.path, store.uri.removeprefix("sqlite:///"))
    assert [run.info.run_id for run in store.runs()[1:] if run.info.end_time != ended[run.info.run_id]] == [run_id]


def test_a_failed_run_that_is_resumed_to_its_end_loses_its_error(store):
    with pytest.raises(ZeroDivisionError):
        quick("algo._target_=extensions:Breaks", "run_dir=run", *store.overrides)
    assert "the loss broke" in store.runs()[0].data.tags["pronk.error"]
    result = pronk.train(["resume=run", "total_steps=100"])
    assert "pronk.error" not in store.client.get_run(result.mlflow_run_id).data.tags


@pytest.mark.full
def test_a_sweeps_children_are_fetched_past_the_first_page(store, monkeypatch):
    assert main([*SWEEP, *store.overrides]) == 0
    shutil.rmtree("sweep")
    monkeypatch.setattr(download, "PAGE", 2)
    assert len(download.fetch(store.runs()[0].info.run_id, store.uri, Path("scratch").resolve()).jobs) == 3


@pytest.mark.parametrize(("variable", "name"), [("lab", "lab"), ("", "pronk")])
def test_mlflows_own_variable_names_the_experiment_unless_the_key_does(variable, name, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", variable)
    assert (configure().tracking.experiment, configure("tracking.experiment=x").tracking.experiment) == (name, "x")


@pytest.mark.full
def test_artifacts_go_where_they_are_told_or_where_a_shared_database_keeps_its_own(store):
    result = quick(*store.overrides, "tracking.artifacts=shared files")
    assert (Path("shared files") / result.mlflow_run_id / "artifacts/policy.pt").exists()
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(
        uri := f"sqlite:///{Path('lab.db').resolve()}", "s3://lab/files"
    )  # as `mlflow server` would make it
    assert mlflow_store._artifacts(Store(uri).client, "postgresql://db/lab", configure().tracking) == "s3://lab/files"


def test_a_store_may_be_in_a_folder_whose_name_a_url_would_escape(store):
    folder = Path("100%25 sure" + "?" * (os.name != "nt"))
    folder.mkdir()
    store.client.search_experiments()
    shutil.copy(store.uri.removeprefix("sqlite:///"), folder / "copy.db")
    run_id = quick(*store.overrides, f"tracking.uri='{folder}/copy.db'").mlflow_run_id
    assert mlflow_store.has_run(folder.resolve() / "copy.db", run_id)
    assert sorted(path.name for path in Path().iterdir()) == [folder.name, "outputs"]
