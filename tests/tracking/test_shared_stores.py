"""Stores that others use too: a lab's database from another MLflow, and a Databricks workspace."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import pronk
from helpers import Store, quick
from pronk.cli import main
from pronk.config.sections import TrackingSettings
from pronk.internals.mlflow import migrations
from pronk.tracking.mlflow import mlflow_store, schema

TRACKED = "tracking.enabled=true"


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """A database as MLflow made it 20 migrations ago."""
    mlflow_store.import_mlflow()
    import sqlalchemy
    from alembic import command
    from mlflow.store.db import utils

    path = tmp_path_factory.mktemp("older") / "older.db"
    utils.InitialBase.metadata.create_all(sqlalchemy.create_engine(f"sqlite:///{path}"))
    revision = [*migrations().walk_revisions()][20].revision
    command.upgrade(utils._get_alembic_config(f"sqlite:///{path}"), revision)
    return path


def execute(path, script):
    with closing(sqlite3.connect(path)) as store:
        store.executescript(script)


def add_run(path, tag):
    execute(
        path,
        "INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (0, 'Default', 'active');"
        "INSERT INTO runs (run_uuid, experiment_id, lifecycle_stage, status, start_time, user_id, artifact_uri) "
        "VALUES ('r', 0, 'active', 'FINISHED', 1, 'me', 'file:///r');"
        f"INSERT INTO tags VALUES ('{tag}', 'x', 'r');",
    )


@pytest.mark.parametrize(
    ("name", "tag"),
    [("lab.db", None), ("lab.db", "pronk.id"), pytest.param("mlflow.db", "theirs", marks=pytest.mark.full)],
)
def test_an_older_database_is_left_as_it_is_by_every_command(older, name, tag, capsys):
    shutil.copy(older, name)
    if tag:
        add_run(name, tag)
    before = Path(name).read_bytes()
    with pytest.raises(pronk.Refused, match="mlflow db upgrade sqlite:///"):
        quick(TRACKED, f"tracking.uri={name}")
    run_dir = str(quick().run_dir)
    for command in (["upload", run_dir], ["eval", "0" * 32], ["compare", "0" * 32], ["ui"]):
        assert main([*command, "--uri", name]) == 2
        assert "mlflow db upgrade" in capsys.readouterr().err
    assert Path(name).read_bytes() == before


@pytest.mark.full
def test_the_advice_to_upgrade_works(older):
    shutil.copy(older, "a lab.db")
    add_run("a lab.db", "theirs")
    with pytest.raises(pronk.Refused) as refusal:
        quick(TRACKED, "tracking.uri='a lab.db'")
    advice = shlex.split(re.search("run: (.*)", str(refusal.value))[1])
    subprocess.run([sys.executable, "-m", *advice], check=True)
    assert quick(TRACKED, "tracking.uri='a lab.db'").mlflow_run_id


@pytest.mark.full
def test_pronks_own_store_is_upgraded_and_a_copy_is_kept(older):
    shutil.copy(older, "mlflow.db")
    add_run("mlflow.db", "pronk.id")
    assert quick(TRACKED).mlflow_run_id
    assert Store(f"sqlite:///{Path('mlflow.db').resolve()}").client.get_run("r").data.tags["pronk.id"] == "x"
    (kept,) = Path().glob("mlflow.db.before-upgrade*")
    with pytest.raises(schema.Outdated):
        schema.require_current(f"sqlite:///{kept}")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE patients (x);", "not MLflow's"),
        ("CREATE TABLE runs (x); CREATE TABLE alembic_version AS SELECT 'f00' AS version_num;", "a newer MLflow"),
    ],
)
def test_a_database_of_something_else_or_of_a_newer_mlflow_gains_no_tables(script, message):
    execute("other.db", script)
    before = Path("other.db").read_bytes()
    with pytest.raises(pronk.Refused, match=message):
        quick(TRACKED, "tracking.uri=other.db")
    assert Path("other.db").read_bytes() == before


@pytest.fixture
def workspace(monkeypatch):
    """As much of a workspace as makes an experiment. Like the real one, it takes only absolute names."""
    made = []

    class Answers(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, reply = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}
            if self.path.endswith("/Me"):
                status, reply = 200, {"userName": "me@lab"}
            elif self.path.endswith("/create") and body["name"].startswith("/"):
                made.append(body["name"])
                status, reply = 200, {"experiment_id": "7"}
            elif "/experiments/get?" in self.path:
                status, reply = 200, {"experiment": {"experiment_id": "7", "name": made[-1]}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        host = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"DATABRICKS_HOST": host, "DATABRICKS_TOKEN": "t", "MLFLOW_ENABLE_DB_SDK": "false"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield host
        server.shutdown()


@pytest.mark.parametrize(("given", "name"), [("pronk", "/Users/me@lab/pronk"), ("/Shared/ours", "/Shared/ours")])
def test_databricks_gets_names_and_links_in_its_form(workspace, given, name):
    settings = TrackingSettings(enabled=True, uri="databricks", experiment=given)
    assert mlflow_store.open_experiment(mlflow_store.locate("databricks"), settings)[1].name == name
    assert mlflow_store.link("databricks", "7", "r") == f"{workspace}/ml/experiments/7/runs/r"
