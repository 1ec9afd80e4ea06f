"""Any algorithm, on any collection mode, with any pipeline."""

import itertools

import pytest

from helpers import ALGOS, SMALL, assert_adds_up, rows, train
from toys import trouble

COLLECTIONS = ["local_sync", "local_async", "ray_sync", "ray_async"]
PIPELINES = ["direct", "threaded", "circular", "replay"]


def combinations():
    """The 16 whose indices cancel form a Latin square: every pair of choices is among them."""
    for a, c, p in itertools.product(range(4), repeat=3):
        yield pytest.param(ALGOS[a], COLLECTIONS[c], PIPELINES[p], marks=[] if a ^ c == p else [pytest.mark.full])


@pytest.mark.parametrize(("algo", "collection", "pipeline"), list(combinations()))
def test_it_runs_and_its_steps_add_up(algo, collection, pipeline):
    extra = ["algo.policy_iterations=4"] * (algo == "ppg") + ["pipeline.warmup=128"] * (pipeline == "replay")
    result = train(
        f"algo={algo}", f"collection={collection}", f"pipeline={pipeline}", "collection.workers=2", *SMALL, *extra
    )
    last = rows(result.run_dir)[-1]
    assert result.status == "finished" and 600 <= result.env_steps < 600 + 64
    assert_adds_up(result)
    assert result.steps["dropped"] == 0 and result.steps["in_flight"] <= 5 * 64
    assert last["pipeline/broadcasts"] >= 3
    assert (result.steps["replayed"] > 0) == (pipeline in ("circular", "replay"))
    assert (result.lag_max == 0) == collection.endswith("_sync")
    assert algo != "ppg" or last["algo/aux_phases"] >= 1


JITTER = trouble("jitter", seconds=0.01)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    ("algo", "pipeline"),
    [
        ("impala", "threaded"),
        ("ppg", "replay"),
        pytest.param("appo", "circular", marks=pytest.mark.full),
        pytest.param("ppo", "direct", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_seed_gives_the_same_weights_wherever_workers_run_and_however_late(algo, pipeline, mode):
    job = [f"algo={algo}", f"pipeline={pipeline}", "collection.workers=2", "env.vectorization=python", *SMALL]
    job += ["collection.fixed_lag=1"] * (mode == "async") + ["pipeline.warmup=0"] * (pipeline == "replay")
    local = train(*job, f"collection=local_{mode}")
    delayed = train(*job, f"collection=ray_{mode}", JITTER, "collection.compress=true")
    assert (
        local.weights_sha256
        == delayed.weights_sha256
        != train(*job, f"collection=local_{mode}", "seed=1").weights_sha256
    )
    assert local.lag_max == delayed.lag_max == (mode == "async")


@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_evaluating_saving_and_reporting_do_not_change_training(model):
    job = ["algo=ppo", f"model={model}", *SMALL]
    busy = train(*job, "eval.every_steps=100", "checkpoint.every_steps=100", "eval.off_policy_episodes=5", "trace=true")
    assert busy.weights_sha256 == train(*job, "eval.episodes=0").weights_sha256
    assert sum("eval/return_mean" in row for row in rows(busy.run_dir)) == 6
