"""pronk leaves users' files alone, and a file that it cannot use gets one line."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pronk
from helpers import LOCAL, QUIET, ROOT, SMALL, checkpoint, child_environment, quick, result_of, rows
from pronk.cli import main
from pronk.errors import NotWritten
from pronk.store import archive
from pronk.store.folder import Folder

SWEEP = ["-m", "seed=0,1", "sweep.parallel=1", *QUIET, *LOCAL, *SMALL]


def mine(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("a: mine")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    ["config.yaml", "run.json", "result.json", "policy.pt", "checkpoints/step-1.pt", "report/report.html", "0001_x/a"],
)
def test_a_folder_with_a_file_that_pronk_might_replace_is_refused_and_untouched(name, capsys):
    mine(f"run/{name}")
    before = contents("run")
    assert (main([*QUIET, *LOCAL, "run_dir=run"]), main([*SWEEP, "run_dir=run"])) == (2, 2)
    assert contents("run") == before and "resume=" not in capsys.readouterr().err


def test_other_files_stay_whole_and_are_taken_for_neither_jobs_nor_checkpoints():
    mine("sweep/notes.txt", "sweep/mine/config.yaml", "sweep/.lock")
    assert main([*SWEEP, "run_dir=sweep"]) == 0
    first, _ = Folder.open("sweep").jobs
    mine(first.path / "checkpoints/step-900.pt", first.path / "checkpoints/.mine.partial")
    before = {path: data for path, data in contents("sweep").items() if data == b"a: mine"}
    assert main(["resume=sweep", "total_steps=900", "checkpoint.keep=1"]) == 0
    assert len(before) == 5 and before.items() <= contents("sweep").items()


def test_a_report_replaces_only_an_earlier_report():
    run_dir = str(quick().run_dir)
    mine("theirs/runs.csv")
    assert [main(["compare", run_dir, "--out", out]) for out in ("out", "out", "theirs")] == [0, 0, 2]
    assert list(contents("theirs").values()) == [b"a: mine"]


@pytest.mark.parametrize("sweep", [False, True])
def test_a_folder_that_was_killed_before_it_began_can_be_started_in_again(sweep, capsys):
    folder = Folder.create("run", "x", **({"sweep": {}} if sweep else {}))
    if sweep:
        Folder.create(str(folder.path / "0000_seed=0"), "seed=0")
    assert main(["resume=run"]) == 2 and "Start it again with the same command" in capsys.readouterr().err
    assert main([*(SWEEP if sweep else [*QUIET, *LOCAL, *SMALL]), "run_dir=run"]) == 0


def test_a_damaged_result_is_named_and_its_job_counts_as_unfinished(capsys):
    assert main([*SWEEP, "run_dir=sweep"]) == 0
    job = Folder.open("sweep").jobs[1].path
    before = result_of(job)
    os.truncate(job / "result.json", 40)
    assert main(["compare", "sweep"]) == 0
    out, err = capsys.readouterr()
    assert "seed=1: unfinished" in out and err.count(f"{job / 'result.json'} is damaged") == 1
    assert main(["resume=sweep"]) == 0
    assert result_of(job)["weights_sha256"] == before["weights_sha256"]


@pytest.mark.parametrize("name", ["run.json", "config.yaml"])
@pytest.mark.parametrize("command", ["resume=run", "eval run", "compare run", "upload run"])
def test_a_damaged_file_gets_one_line_with_its_path(name, command, capsys):
    os.truncate(quick("run_dir=run", "total_steps=64").run_dir / name, 30)
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"run/{name} is damaged" in line and "Restore it" in line


def test_a_damaged_row_of_metrics_costs_no_other():
    first = quick()
    lines = (first.run_dir / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (first.run_dir / "metrics.jsonl").write_bytes(b"".join([lines[0], b"\0\0\0\n", *lines[2:]]))
    pronk.train([f"resume={first.run_dir}", "total_steps=700"])
    assert lines[-2] in (first.run_dir / "metrics.jsonl").read_bytes()


@pytest.mark.full
def test_a_read_only_folder_gets_one_line_from_each_command():
    """Root may write anywhere, so it gives that up first."""
    as_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    if as_user and not (shutil.which("setpriv") and subprocess.run([*as_user, "true"], check=False).returncode == 0):
        pytest.skip("needs setpriv")
    run_dir = quick("run_dir=run").run_dir
    subprocess.run(["chmod", "-R", "a-w", "run"], check=True)
    commands = ["resume=run", "upload run", "compare run --out run/c", "export run --onnx run/p.onnx", "eval run"]
    code = "import sys; from pronk.cli import main; print(*[main(one.split()) for one in sys.argv[1:]])"
    done = subprocess.run(
        [*as_user, sys.executable, "-c", code, *commands], capture_output=True, text=True, check=False
    )
    subprocess.run(["chmod", "-R", "u+w", "run"], check=True)
    assert done.stdout.splitlines()[-1] == "2 2 1 1 0"
    lines = done.stderr.splitlines()
    assert len(lines) == 4 and all(str(run_dir.name) in line and "Change its permissions" in line for line in lines)


def test_a_full_disk_gets_one_line_that_says_what_was_not_saved():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = [sys.executable, "-B", ROOT / "run.py", *QUIET, *LOCAL, *SMALL, "total_steps=64", "run_dir=run"]
    done = subprocess.run(
        command, preexec_fn=limit, env=child_environment(), capture_output=True, text=True, check=False
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "was not saved at step 64, and it has no checkpoint" in line and "ulimit -f" in line
    assert result_of("run")["status"] == "failed" and not list(Path().rglob("*.partial"))


def test_a_signal_does_not_hide_a_failed_save():
    class Blocks(pronk.Callback):
        def on_report(self, metrics, run):
            if metrics["speed/updates"] == 3 and Path("run/checkpoints").is_dir():
                Path("run/checkpoints").rmdir()
                Path("run/checkpoints").touch()
                signal.raise_signal(signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(NotWritten, match="was not saved"):
            quick("run_dir=run", callback=Blocks())
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert result_of("run")["status"] == "failed" and checkpoint("run") is None and len(rows("run")) == 3
    assert pronk.load_policy("run").act([0, 0, 0, 0]) in (0, 1)


def test_a_checkpoint_with_an_empty_array_opens():
    archive.write(Path("one.pt"), {"policies": {}, "kept": np.zeros((3, 0))})
    assert archive.read(Path("one.pt"))["kept"].shape == (3, 0)
