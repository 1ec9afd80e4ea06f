"""`pronk eval`, `export` and `record` write a whole file, or leave what was there as it was."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from helpers import quick
from pronk.cli import main

COMMANDS = {
    "a.mp4": ["eval", "--video"],
    "a.gif": ["eval", "--video"],
    "a.onnx": ["export", "--onnx"],
    "data": ["record", "--episodes", "40", "--out"],
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return quick("env.id=quirks:Noisy", f"run_dir={tmp_path_factory.mktemp('trained')}").run_dir


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def write(name, run_dir):
    command, *options = COMMANDS[name]
    return main([command, str(run_dir), *options, name])


@contextmanager
def room_for(size):
    """Past that size, a write to any file fails as it does on a full disk."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("name", "room"),
    [
        ("a.mp4", 20_000),
        pytest.param("a.gif", 20_000, marks=pytest.mark.full),
        ("data", 200_000),
        pytest.param("a.onnx", 5_000, marks=pytest.mark.full),
    ],
)
def test_without_room_nothing_is_changed_and_one_line_says_so(name, room, trained, capsys):
    if name != "data":
        Path(name).write_text("an earlier result")
    before = contents()
    with room_for(room):
        status = write(name, trained)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and f"{name} cannot be written" in line and contents() == before
    assert write(name, trained) == 0 and contents() != before


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_that_has_lost_its_policies_replaces_nothing(name, trained, capsys):
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("*.pt"))
    if name != "data":
        Path(name).write_text("an earlier result")
    before = contents()
    assert write(name, "run") == 2
    assert "has no last checkpoint" in capsys.readouterr().err and contents() == before


def test_an_export_does_not_replace_a_file_of_the_run(trained):
    before = (trained / "policy.pt").read_bytes()
    assert main(["export", str(trained), "--onnx", str(trained / "policy.pt")]) == 2
    assert (trained / "policy.pt").read_bytes() == before
