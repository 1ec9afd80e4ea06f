import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import imageio.v2 as imageio
import pytest
import yaml

from helpers import ROOT, quick
from pronk.cli import main
from pronk.tracking.display import number


def test_episodes_that_would_never_end_are_refused(capsys):
    run = str(quick().run_dir)
    assert main(["eval", run, "--episodes=1000000000"]) == main(["record", run, "--episodes=2000000", "--out=x"]) == 2
    assert capsys.readouterr().err.count("over the limit of 1,000,000") == 2


def test_help_fits_a_screen_and_shows_the_groups(capsys):
    assert main(["--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert ["algo", "appo", "bc", "dqn", "impala", "iql", "ppg", "ppo", "pqn", "sac", "td3"] in map(str.split, lines)


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("algo.lr=fast", 2), ("env.id=Cartpole-v1", 2)])
def test_help_and_refusals_come_before_the_slow_imports(argument, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run.py", argument], capture_output=True, text=True, check=False
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status and "Traceback" not in done.stderr
    assert "hydra" in imported and not imported & {"torch", "ray", "mlflow"}
    assert not list(Path().iterdir())


def test_cfg_prints_the_resolved_config_and_runs_nothing(capsys):
    assert main(["algo=ppo", "total_steps=5e3", "--cfg", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["algo"]["lr"][-1] == [5000, 0]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "evl x",
        "--nope",
        "eval nowhere",
        "eval . --episodes 0",
        "eval . --seed x",
        "export .",
        "compare nowhere",
        "ui",
        f"eval {'a' * 32}",
        "-cd nowhere",
    ],
)
def test_a_wrong_command_is_one_line_and_status_2(command, capsys):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")


def test_eval_repeats_the_final_evaluation_from_a_folder_or_from_mlflow_alone(store, capsys):
    result = quick(*store.overrides, "eval.episodes=9")
    assert main(["eval", str(result.run_dir)]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(f"return {number(result.eval_return_mean)} ")
    shutil.rmtree(result.run_dir)
    assert main(["eval", result.mlflow_run_id, "--uri", store.uri]) == 0
    assert capsys.readouterr().out == printed
    assert main(["eval", result.mlflow_run_id, "--uri", store.uri, "--checkpoint", "best", "--episodes", "3"]) == 0
    assert "over 3 episodes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "file"), [("cartpole", "play.mp4"), pytest.param("atari", "play.gif", marks=pytest.mark.full)]
)
def test_eval_records_a_video(env, file):
    run_dir = quick(
        f"env={env}", "total_steps=1", "collection.num_envs=1", "eval.episodes=1", "eval.max_steps=20"
    ).run_dir
    assert main(["eval", str(run_dir), "--video", file]) == 0
    frames = imageio.mimread(file, memtest=False)
    assert len(frames) > 3 and frames[0].std() > 0


@pytest.mark.parametrize(
    ("command", "file", "fails"),
    [
        ("eval --video", "play.mp4", "pronk.runs.playing.playback.Playback.evaluate"),
        ("eval --video", "play.gif", "pronk.agents.saved.SavedPolicy.act_batch"),
        ("export --onnx", "policy.onnx", "onnxruntime.InferenceSession"),
    ],
)
def test_a_command_that_fails_leaves_an_older_file_whole(command, file, fails, monkeypatch):
    run_dir = quick("total_steps=1").run_dir
    Path(file).write_text("the old one")
    monkeypatch.setattr(fails, lambda *args, **kwargs: 1 / 0)
    name, option = command.split()
    with suppress(ZeroDivisionError):
        assert main([name, str(run_dir), option, file]) == 1
    assert Path(file).read_text() == "the old one" and not list(Path().glob(".*partial*"))
