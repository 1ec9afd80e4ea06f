"""A run that a callback steers does not go on without it, unless that is asked for."""

import pytest

import pronk
from helpers import quick, rows
from pronk.cli import main


class Halves(pronk.Callback):
    def __init__(self, after=0):
        self.after = after

    def on_report(self, metrics, run):
        if metrics["env_steps"] > self.after:
            run.set("algo.lr", metrics["algo/lr"] / 2)


class Watches(pronk.Callback):
    def on_batch(self, batch, policy):
        return {"rows": batch.valid.sum()}


@pytest.mark.parametrize("after", [0, 10_000], ids=["it has steered", "it has yet to"])
def test_a_resume_or_a_repeat_without_it_is_refused_with_the_call_to_make(after, capsys):
    quick("run_dir=run", "total_steps=128", "algo.lr=0.01", callback=Halves(after))
    assert main(["resume=run", "total_steps=256"]) == main(["repeat", "run"]) == 2
    assert "pronk.train(['resume=run'], Halves(...))" in capsys.readouterr().err
    assert main(["resume=run"]) == 0  # which takes no step
    before = rows("run")[-1]["algo/lr"]
    pronk.train(["resume=run", "total_steps=320"], Halves())
    assert rows("run")[-1]["algo/lr"] < before
    assert main(["resume=run", "total_steps=400", "callback=mine"]) == 2
    assert main(["resume=run", "total_steps=400", "callback=null"]) == main(["resume=run", "total_steps=500"]) == 0


def test_one_that_only_watches_is_named_and_done_without(caplog):
    quick("run_dir=run", "total_steps=64", callback=Watches())
    assert pronk.train(["resume=run", "total_steps=128"]).status == "finished"
    assert "goes on without it" in caplog.text and "Watches(...)" in caplog.text
