"""Names, tags, `pronk ls`, `pronk repeat`, `eval.min_return`, and the Python API's mappings."""

import json
from pathlib import Path

import numpy as np
import pytest

import pronk
import toys
from helpers import LOCAL, QUIET, SMALL, quick, result_of
from pronk.cli import main

JOB = [*QUIET, *LOCAL, *SMALL]


def test_a_name_and_tags_reach_the_folder_and_mlflow(store):
    result = quick("name=wide, v2 <b>", "+tracking.tags.paper=fig 3", *store.overrides)
    (run,) = store.runs()
    assert result.run_dir.name.endswith("_wide,_v2_b") and run.info.run_name == "wide, v2 <b>"
    assert run.data.tags["paper"] == "fig 3" and "'name=wide, v2 <b>'" in run.data.tags["pronk.command"].replace(
        "'\"'\"'", ""
    )


def test_ls_shows_status_return_age_and_what_differs(capsys):
    first = quick("algo.gamma=0.5", "name=first", "+tracking.tags.paper=yes")
    (quick("algo.gamma=0.6").run_dir / "result.json").unlink()
    (quick().run_dir / "config.yaml").write_text("[")
    assert main(["-m", "algo.lam=0.1,0.2", "sweep.parallel=1", "run_dir=mine", *JOB]) == 0

    def listed(*arguments):
        capsys.readouterr()
        assert main(["ls", *arguments]) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]]

    one, two, sweep = listed()
    assert f"first finished {first.eval_return_mean:.3g}" in one and one.endswith(" s gamma=0.5 paper=yes")
    assert "unfinished" in two and sweep.startswith("mine finished") and sweep.endswith("2 jobs: algo.lam")
    assert len(listed("--tag", "paper")) == 1 and not listed("--tag", "paper=no")
    assert [line.split()[-1] for line in listed("mine")] == ["lam=0.1", "lam=0.2"]


def test_a_run_records_its_origin_and_one_command_repeats_it(capsys):
    first = quick("algo=ppo", "seed=5", "run_dir=first")
    manifest = json.loads(Path("first/run.json").read_text())
    assert (
        "algo=ppo seed=5" in manifest["origin"]["command"] and manifest["origin"]["versions"]["numpy"] == np.__version__
    )
    manifest["origin"]["versions"]["numpy"] = "0.1"
    Path("first/run.json").write_text(json.dumps(manifest))
    assert main(["repeat", "first", "run_dir=again"]) == main(["repeat", "first", "seed=6", "run_dir=other"]) == 0
    assert result_of("again")["weights_sha256"] == first.weights_sha256 != result_of("other")["weights_sha256"]
    assert "made with numpy 0.1" in capsys.readouterr().err


def test_a_run_or_a_sweep_below_the_least_return_exits_with_3(capsys):
    assert (main([*JOB, "eval.min_return=1"]), main([*JOB, "eval.min_return=100"])) == (0, 3)
    assert "is below eval.min_return=100" in capsys.readouterr().err
    assert quick("eval.min_return=1", "eval.episodes=0", "env.id=toys:Constant-v0").below_min_return  # no episode ended
    assert main(["-m", "eval.min_return=1,100", "sweep.parallel=1", "run_dir=sweep", *JOB]) == 3
    assert main(["resume=sweep"]) == 3


def test_overrides_may_be_a_mapping_of_python_values():
    text = "a, 'b' \\ [c]"
    keys = {
        "algo": "ppo",
        "env.id": toys.Lucky,
        "env.kwargs": {"note": text, "bonus": np.float32(2)},
        "total_steps": 1e3,
    }
    keys |= {"model.hidden": (3,), "tracking.enabled": False, "algo.max_grad_norm": None, "run_dir": Path("my run")}
    result = pronk.train(keys)
    config = pronk.compare([result]).analysis.runs[0].params
    assert (config["env.kwargs.note"], config["model.hidden"], config["algo.max_grad_norm"]) == (text, [3], None)
    played = pronk.evaluate("my run", 50, {"env.kwargs.bonus": 100})
    assert played.return_mean == pytest.approx(100.5, abs=1)
    assert "<td>finished</td>" in result._repr_html_() and "<td>50</td>" in played._repr_html_()
    with pytest.raises(TypeError, match="not a set"):
        pronk.train({"model.hidden": {3}})
