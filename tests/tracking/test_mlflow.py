import http.client
import sqlite3
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import pronk
from helpers import (
    LOCAL,
    SMALL,
    Store,
    child_environment,
    free_port,
    is_listening,
    quick,
    result_of,
    rows,
    spawned,
    wait_for,
)
from pronk.cli import main
from pronk.system.process import patched
from pronk.tracking.mlflow import mirror
from pronk.tracking.mlflow.mlflow_store import import_mlflow


def assert_mirrored(store, run_id, run_dir):
    for name in ("episode/return_mean", "loss/total", "eval/return_mean"):
        assert store.history(run_id, name) == [(row["env_steps"], row[name]) for row in rows(run_dir) if name in row]


def test_a_run_has_its_params_metrics_provenance_and_files(store, monkeypatch):
    monkeypatch.setattr(mirror, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(mirror, "CPU_SHARE", 1)
    subprocess.run(
        "git init -q . && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a", shell=True, check=True
    )
    result = quick(*store.overrides, "pipeline.broadcast_interval=2", "total_steps=3000")
    (run,) = store.runs()
    assert (run.info.run_id, run.info.status) == (result.mlflow_run_id, "FINISHED")
    assert (run.data.params["algo.name"], run.data.params["pipeline.broadcast_interval"]) == ("impala", "2")
    assert run.data.tags["mlflow.source.git.commit"] == subprocess.getoutput("git rev-parse HEAD")
    assert run.data.tags["version.torch"] and run.data.tags["pronk.bottleneck"]
    assert {"config.yaml", "result.json", "policy.pt", "model"} <= {
        one.path for one in store.client.list_artifacts(run.info.run_id)
    }
    assert_mirrored(store, run.info.run_id, result.run_dir)


@pytest.mark.full
def test_four_processes_open_a_new_store_together():
    code = """
import sys, pronk, pronk.engines.native, pronk.tracking.mlflow.mlflow_store as store
store.import_mlflow(); print(flush=True); input()
pronk.train(sys.argv[1:])"""
    command = [sys.executable, "-c", code, *LOCAL, *SMALL, "report.progress=false"]
    processes = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=child_environment())
        for _ in range(4)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [process.wait() for process in processes] == [0] * 4
    client = Store(f"sqlite:///{Path('mlflow.db').resolve()}").client
    (experiment,) = client.search_experiments(filter_string="name = 'pronk'")
    assert [run.info.status for run in client.search_runs([experiment.experiment_id])] == ["FINISHED"] * 4


@pytest.mark.full
def test_a_long_param_is_shortened_visibly_and_no_child_takes_an_outer_runs_id(store, monkeypatch):
    outer = quick(*store.overrides)
    monkeypatch.setenv("MLFLOW_RUN_ID", outer.mlflow_run_id)
    long = f"env.wrappers=[{{_target_:'toys:Trouble',what:{'x' * 10_000}}}]"
    assert main(["-m", "seed=1,2", "sweep.parallel=1", *LOCAL, *SMALL, long, *store.overrides]) == 0
    first, parent, *children = store.runs()
    assert [run.data.params.get("seed") for run in (first, parent, *children)] == ["0", None, "1", "2"]
    assert children[0].data.params["env.wrappers"].endswith("[shortened from 10,042 characters]")


@pytest.mark.parametrize(
    ("uri", "message"),
    [("notes.txt", "neither a .db file nor a URI"), ("nope://x", "cannot be opened"), ("junk.db", "cannot be opened")],
)
def test_a_store_that_cannot_work_is_refused(uri, message):
    Path("junk.db").write_text("not a database, whatever its name says" * 9)
    import_mlflow()
    with pytest.raises(pronk.Refused, match=message):
        quick("tracking.enabled=true", f"tracking.uri={uri}")
    assert not Path("outputs").exists()


@pytest.fixture(scope="module")
def server(tmp_path_factory, store_uri):
    """A real tracking server, started by `pronk ui`."""
    Store(store_uri).client.search_experiments()
    port = free_port()
    with spawned("ui", "--uri", store_uri, "--port", str(port), cwd=tmp_path_factory.mktemp("server")):
        wait_for(lambda: is_listening(port))
        yield port


@pytest.fixture
def proxy(server):
    """Stands before the server. While `open` is clear it holds requests; while `down` it drops them."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            front.held = not front.open.is_set()
            front.open.wait()
            time.sleep(front.file_seconds * (self.command == "PUT" and self.path.endswith("run.json")))
            if front.errors and self.command == front.errors[0][0]:
                self.send_response(front.errors.pop(0)[1])
                self.end_headers()
            elif not front.down:
                connection = http.client.HTTPConnection("127.0.0.1", server)
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                self.send_response(response.status)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = do_PUT = forward

        def log_message(self, *args):
            pass

    front = ThreadingHTTPServer(("127.0.0.1", 0), Forward)
    front.open, front.down, front.held = threading.Event(), False, False
    front.errors = []
    front.file_seconds = 0
    front.open.set()
    front.uri = f"http://me:s3cret@127.0.0.1:{front.server_port}"
    threading.Thread(target=front.serve_forever, daemon=True).start()
    yield front
    front.open.set()
    front.shutdown()
    front.server_close()


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.full)])
def test_after_a_resume_each_step_is_there_once_with_the_value_that_the_run_has(served, store, request):
    uri = f"http://127.0.0.1:{request.getfixturevalue('server')}" if served else store.uri
    job = ["algo=ppo", "env.id=toys:Bandit-v0", "checkpoint.every_steps=300", "eval.every_steps=200", "run_dir=run"]
    first = quick(*job, "algo.lr=5e-4", *store.overrides, f"tracking.uri={uri}")  # It is still unsure, if sampled.
    store.client.log_metric(first.mlflow_run_id, "theirs", 7)

    def resumed(*overrides):
        result = pronk.train(["resume=run", *overrides])
        for name in ("train_seconds", "eval/return_mean", "loss/total"):
            assert store.history(result.mlflow_run_id, name) == [
                (row["env_steps"], row[name]) for row in rows("run") if name in row
            ]
        assert store.client.get_run(result.mlflow_run_id).data.metrics["eval/return_mean"] == result.eval_return_mean
        return result

    assert resumed().mlflow_run_id == resumed("total_steps=700").mlflow_run_id == first.mlflow_run_id
    lower = resumed("eval.greedy=false", "eval.episodes=50")
    assert lower.eval_return_mean < first.eval_return_mean
    max(Path("run").glob("checkpoints/step-*")).unlink()
    last = resumed("total_steps=650")
    assert store.client.get_run(first.mlflow_run_id).data.metrics["theirs"] == 7
    superseded = [run for run in store.runs() if run.info.run_id != last.mlflow_run_id]
    assert [run.data.tags["pronk.superseded_by"] for run in superseded] == [
        lower.mlflow_run_id,
        last.mlflow_run_id,
    ]


def test_an_upload_mends_what_an_untracked_resume_has_changed(store):
    first = quick(*store.overrides, "checkpoint.every_steps=300", "run_dir=run")
    max(Path("run").glob("checkpoints/step-*")).unlink()
    pronk.train(["resume=run", "tracking.enabled=false"])
    assert main(["upload", "run"]) == 0
    newest = store.client.get_run(first.mlflow_run_id).data.tags["pronk.superseded_by"]
    assert_mirrored(store, newest, "run")


def test_a_database_that_fills_up_costs_two_lines_and_no_run(store, capfd, caplog):
    import sqlalchemy

    def fail(connection, cursor, statement, *_):
        if statement.startswith("INSERT") and any(table in statement for table in full):
            raise sqlalchemy.exc.OperationalError(statement, [], sqlite3.OperationalError("database or disk is full"))

    store.client.search_experiments()
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", fail)
    try:
        full = ["experiments"]
        with pytest.raises(pronk.Refused, match=r"opened: database or disk is full\. Free some space"):
            quick(*store.overrides)
        full = ["metrics"]
        with patched(mirror, "RETRY_SECONDS", ()):
            result = quick(*store.overrides, "eval.max_steps=500")
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", fail)
    assert result.status == "finished" and "Traceback" not in capfd.readouterr().err + caplog.text
    assert len(caplog.messages) == 2 and "(database or disk is full)" in caplog.messages[0]
    assert main(["upload", str(result.run_dir)]) == 0
    assert_mirrored(store, result.mlflow_run_id, result.run_dir)


@pytest.mark.full
def test_training_goes_on_while_the_server_hangs(proxy, store, monkeypatch):
    monkeypatch.setattr(mirror, "PAUSE_SECONDS", 0.01)

    class Hangs(pronk.Callback):
        def on_report(self, metrics, run):
            if metrics["speed/updates"] == 2:
                proxy.open.clear()
                wait_for(lambda: proxy.held)
            if metrics["env_steps"] >= 600:  # all the other updates were made with a request held
                proxy.open.set()

    result = quick(*store.overrides, f"tracking.uri={proxy.uri}", callback=Hangs())
    assert_mirrored(store, result.mlflow_run_id, result.run_dir)


@pytest.mark.full
@pytest.mark.parametrize("down_from", [pytest.param(0, marks=pytest.mark.full), 300])
def test_a_run_outlives_its_server_is_uploaded_later_and_its_password_is_written_nowhere(
    down_from, proxy, store, monkeypatch, capsys
):
    class Outage(pronk.Callback):
        def on_report(self, metrics, run):
            proxy.down = metrics["env_steps"] >= down_from
            time.sleep(0.02)

    monkeypatch.setattr(mirror, "PAUSE_SECONDS", 0.01)
    proxy.down = not down_from
    assert main(["--cfg"]) == 0  # installs the command line's warnings
    result = quick(
        *store.overrides, f"tracking.uri={proxy.uri}", "run_dir=run", "report.progress=true", callback=Outage()
    )
    assert result.status == "finished" and len(rows("run")) == result.updates
    proxy.down = False
    assert main(["upload", "run"]) == 2
    assert main(["upload", "run", "--uri", proxy.uri]) == 0
    (run,) = store.runs()
    assert run.info.status == "FINISHED"
    assert_mirrored(store, run.info.run_id, "run")
    printed = "".join(capsys.readouterr())
    assert "pronk upload run" in printed and "s3cret" not in printed
    files = [path for path in Path().rglob("*") if path.is_file()] + [Path(store.uri.removeprefix("sqlite:///"))]
    assert not [path for path in files if b"s3cret" in path.read_bytes()]


@pytest.mark.full
def test_passing_errors_at_the_end_of_a_run_are_tried_again(proxy, store, caplog):
    class Flaky(pronk.Callback):
        def on_report(self, metrics, run):
            proxy.errors = [("POST", 429), ("PUT", 503), ("POST", 500)]

    result = quick(*store.overrides, f"tracking.uri={proxy.uri}", callback=Flaky())
    assert not proxy.errors and "MLflow" not in caplog.text and store.runs()[0].info.status == "FINISHED"
    assert_mirrored(store, result.mlflow_run_id, result.run_dir)


@pytest.mark.full
def test_a_run_ends_though_its_files_are_slow_and_an_upload_waits_for_them(proxy, store, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "PATIENCE_SECONDS", 2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3")
    store.client.create_experiment(f"x{store.experiment}", "mlflow-artifacts:/slow")
    proxy.file_seconds = 4
    quick(*store.overrides, f"tracking.uri={proxy.uri}", "run_dir=run")
    assert "pronk upload run" in caplog.text and store.runs()[0].info.status == "FINISHED"
    wait_for(lambda: all(thread.name != "pronk-mlflow" for thread in threading.enumerate()))
    assert main(["upload", "run", "--uri", proxy.uri]) == 0
    (run,) = store.runs()
    files = import_mlflow().artifacts.list_artifacts(run_id=run.info.run_id, tracking_uri=proxy.uri)
    assert run.info.status == "FINISHED" and {"run.json", "policy.pt", "model"} <= {file.path for file in files}


@pytest.mark.full
@pytest.mark.parametrize("takes_files", [True, False])
def test_a_sweep_waits_for_the_uploads_that_its_jobs_leave_and_says_which_failed(takes_files, proxy, store):
    store.client.create_experiment(f"x{store.experiment}", "mlflow-artifacts:/left")
    proxy.file_seconds = 2
    proxy.errors = [] if takes_files else [("PUT", 403)] * 1000
    job = ["-m", "algo=ppo", "total_steps=2000", "seed=0,1,2", "run_dir=sweep"]
    with spawned(*job, *store.overrides, f"tracking.uri={proxy.uri}") as process:
        printed = process.communicate()[0]
    assert process.returncode == 0 and [run.info.status for run in store.runs()] == ["FINISHED"] * 4
    for folder in Path("sweep").glob("0*"):
        assert (f"pronk upload {folder}" in printed) != takes_files
        files = import_mlflow().artifacts.list_artifacts(
            run_id=result_of(folder)["mlflow_run_id"], tracking_uri=proxy.uri
        )
        assert ("policy.pt" in {file.path for file in files}) == takes_files


@pytest.mark.full
def test_a_local_untracked_run_needs_neither_ray_nor_mlflow():
    code = "import sys; sys.modules.update(ray=None, mlflow=None); from pronk.cli import main; sys.exit(main())"
    job = ["algo=ppo", "tracking.enabled=false", *SMALL]
    done = subprocess.run([sys.executable, "-c", code, *job], capture_output=True, text=True, check=True)
    assert "finished" in done.stdout and "\x1b" not in done.stdout and not done.stderr
