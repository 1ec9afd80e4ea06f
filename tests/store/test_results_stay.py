"""No command destroys a run's result, on a full disk or in a folder with parts missing."""

import json
import shutil
from pathlib import Path

import pytest

import pronk
from disks import contents, damage, files_limited_to
from helpers import LOCAL, QUIET, SMALL, quick, result_of, rows, stored_run
from pronk.cli import main
from pronk.errors import NotWritten
from pronk.store.files import append_json
from pronk.store.folder import SAVED, Folder

NO_ROOM_FOR_WEIGHTS = 30_000  # bytes


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return quick("checkpoint.every_steps=200", f"run_dir={tmp_path_factory.mktemp('trained')}").run_dir


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained, "run"))


def steps_of(run):
    return sorted(run.glob("checkpoints/step-*.pt"))


def remove(folder, *patterns):
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    "gone",
    [
        ["checkpoints"],
        ["checkpoints/step-*"],
        ["checkpoints", "result.json", "policy.pt"],
        ["checkpoints", "result.json", SAVED],
        ["checkpoints", "policy.pt", "metrics.jsonl", SAVED],
        [],
    ],
    ids=str,
)
def test_a_run_whose_checkpoints_are_gone_or_damaged_is_refused_and_untouched(gone, run, capsys):
    damage(*steps_of(run))
    remove(run, *gone)
    before = contents(run)
    assert main(["resume=run"]) == main(["resume=run", "total_steps=900"]) == 2
    assert contents(run) == before and "pronk repeat" in capsys.readouterr().err


@pytest.mark.parametrize("kept", ["policy.pt", "result.json"])
def test_a_folder_with_any_result_left_is_not_started_in_again(kept, run):
    remove(run, *({path.name for path in run.iterdir()} - {"run.json", kept}))
    before = contents(run)
    assert main([*QUIET, *LOCAL, *SMALL, "run_dir=run"]) == main(["resume=run"]) == 2
    assert contents(run) == before


def test_a_resume_that_must_go_back_keeps_the_later_result_as_a_run_of_its_own(run):
    before = contents(run)
    result = result_of(run)
    steps_of(run)[-1].unlink()
    assert main(["resume=run"]) == main(["resume=run", "total_steps=700"]) == 0
    (kept,) = run.glob("earlier/*")
    assert kept.name == f"step-{result['env_steps']}"
    assert {"metrics.jsonl", "policy.pt", "result.json"} <= contents(kept).keys()
    assert contents(kept).items() <= before.items()
    assert pronk.evaluate(kept).return_mean == result["eval_return_mean"]


@pytest.mark.parametrize("size", [0, 1000, NO_ROOM_FOR_WEIGHTS])
@pytest.mark.parametrize("more", [[], ["total_steps=900", "algo.gamma=0.9"]])
def test_a_resume_on_a_full_disk_leaves_a_finished_run_as_it_was(size, more, run):
    before = contents(run)
    with files_limited_to(size), pytest.raises(NotWritten):
        pronk.train(["resume=run", *more])
    assert {name: data for name, data in contents(run).items() if name != "error.txt"} == before
    assert pronk.train(["resume=run", *more]).env_steps >= (900 if more else 600)
    assert not (run / "earlier").exists()


def test_a_finished_result_is_kept_until_the_run_finishes_again(run):
    class Fails(pronk.Callback):
        def on_report(self, metrics, run):
            if metrics["env_steps"] > 700 and not Path("failed").exists():
                Path("failed").touch()
                raise ZeroDivisionError

    before = result_of(run)
    with pytest.raises(ZeroDivisionError):
        pronk.train(["resume=run", "total_steps=900"], Fails())
    assert result_of(run)["status"] == "failed" and [*map(result_of, run.glob("earlier/*"))] == [before]
    assert pronk.train(["resume=run"]).env_steps >= 900 and not (run / "earlier").exists()


def test_a_run_that_could_save_only_its_policy_starts_again_and_keeps_that():
    with files_limited_to(80_000), pytest.raises(NotWritten, match="it has no checkpoint"):
        quick("run_dir=run", "total_steps=128")
    policy = Path("run/policy.pt").read_bytes()
    assert main(["resume=run"]) == 0
    assert [file.read_bytes() for file in Path("run").glob("earlier/*/policy.pt")] == [policy]


def test_half_lines_cost_no_whole_one(run):
    reports = rows(run)
    (run / "changes.jsonl").write_text('{"env_steps": 1, "key": "a", "value": 1, "by": "resume"}\n{"env_st')
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 7')
    assert main(["resume=run", "total_steps=700"]) == 0
    keys = [json.loads(line)["key"] for line in (run / "changes.jsonl").read_text().splitlines()]
    assert keys[:2] == ["a", "total_steps"] and rows(run)[: len(reports)] == reports


def test_lines_are_added_whole_or_not_at_all():
    append_json(path := Path("log"), [1, 2])
    with files_limited_to(10), pytest.raises(NotWritten):
        append_json(path, [3, "too long to fit"])
    assert path.read_text() == "1\n2\n"


@pytest.mark.parametrize("metric", ["auc", "steps_to_target"])
@pytest.mark.parametrize("how", ["deleted", "cut", "deleted and resumed"])
def test_a_part_of_a_curve_gives_no_score(how, metric, run):
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").unlink()
    if how == "cut":
        (run / "metrics.jsonl").write_text("".join(lines[:-3]))
    elif how == "deleted and resumed":
        pronk.train(["resume=run", "total_steps=700"])
    comparison = pronk.compare([run, stored_run(5, "algo=ppo")], metric, target=1)
    assert "Not ranked, for lack of a score: 1 of 2 runs" in comparison.verdict
    assert comparison.notes[-1].endswith("its metrics.jsonl lacks reports")


def test_a_report_is_replaced_whole_or_not_at_all():
    runs = [stored_run(score, f"seed={score}") for score in range(8)]
    pronk.compare(runs[:1], out="out")
    Path("out/profile.png").write_text("a chart that the next report will not have")
    before = contents("out")
    pronk.compare(runs, out="sizes")
    with files_limited_to(max(map(len, contents("sizes").values())) - 1), pytest.raises(NotWritten):
        pronk.compare(runs, out="out")
    assert contents("out") == before


@pytest.mark.parametrize(
    "command",
    [
        "repeat run run_dir=again",
        "export run --onnx old.onnx",
        "eval run --video old.gif",
    ],
)
@pytest.mark.full
def test_other_commands_fail_on_a_full_disk_and_harm_nothing(command, run):
    for old in ("old.onnx", "old.gif"):
        Path(old).write_text("the old one")
    before = contents(".")
    with files_limited_to(10_000):
        assert main(command.split()) == 1
    assert contents(".").items() >= before.items()


def test_mlflow_too_keeps_a_finished_run_whose_resume_came_to_nothing(store):
    class FillsDisk(pronk.Callback):
        def on_report(self, metrics, run):
            raise OSError(28, "No space left on device")

    first = quick("total_steps=128", *store.overrides)
    with pytest.raises(OSError, match="No space"):
        pronk.train([f"resume={first.run_dir}", "total_steps=256"], FillsDisk())
    assert Folder(first.run_dir).read_result() == first
    assert [run.info.status for run in store.runs()] == ["FINISHED"]
