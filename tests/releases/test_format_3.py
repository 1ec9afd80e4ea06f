"""The third release's stored runs keep opening. Everything in `format_3/` was written by it: never regenerate it."""

import shutil
from pathlib import Path

import pytest

import pronk
from helpers import assert_adds_up, checkpoint, result_of
from pronk.cli import main
from pronk.store.folder import Folder

STORED = Path(__file__).with_name("format_3")


def copy(name):
    return Path(shutil.copytree(STORED / name, name))


@pytest.mark.parametrize("name", ["appo", "dqn", "curious", "sac"])
def test_a_stored_run_evaluates_as_it_did_and_trains_on(name):
    run_dir = copy(name)
    stored = result_of(run_dir)
    assert pronk.evaluate(run_dir).return_mean == pytest.approx(stored["eval_return_mean"], rel=1e-4)
    assert pronk.train([f"resume={run_dir}"]).weights_sha256 == stored["weights_sha256"]
    longer = pronk.train([f"resume={run_dir}", "total_steps=640"])
    assert_adds_up(longer)
    assert longer.updates > stored["updates"] and longer.weights_sha256 != stored["weights_sha256"]


def test_a_run_whose_costs_had_run_away_goes_on_with_the_true_rewards_and_discount():
    class Keep(pronk.Callback):
        ratios = ()

        def on_batch(self, batch, policy):
            costs = (batch.obs["obs"][1:, :, 0] ** 2 / (1 + batch.actions[..., 0]))[batch.valid]
            self.ratios = (*self.ratios, batch.rewards[batch.valid] / costs)

    run_dir = copy("appo")
    assert checkpoint(run_dir)["policies"]["default"]["interest"]["active"]
    pronk.train([f"resume={run_dir}", "total_steps=640"], keep := Keep())
    assert keep.ratios and all(one.allclose(one[0]) for one in keep.ratios)
    assert "runaway_gamma" not in (run_dir / "config.yaml").read_text()


def test_a_stored_sweep_compares_and_grows():
    sweep = copy("sweep")
    assert len(pronk.compare(sweep).runs) == 4
    assert main([f"resume={sweep}", "seed=2"]) == 0
    assert [job.outcome() for job in Folder.open(sweep).jobs] == ["finished"] * 6
