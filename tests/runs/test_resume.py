import json
import pickle
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml

import pronk
from helpers import ALGOS, assert_adds_up, checkpoint, quick, result_of, rows
from pronk.store import archive
from pronk.store.folder import Folder


def resume(run_dir, *overrides, callback=None):
    return pronk.train([f"resume={run_dir}", *overrides], callback)


def saved(run_dir):
    return sorted(Path(run_dir).glob("checkpoints/step-*.pt"))


class StopsAt(pronk.Callback):
    def __init__(self, updates):
        self.updates = updates

    def on_report(self, metrics, run):
        if metrics["speed/updates"] >= self.updates:
            run.stop()


STATEFUL = {
    "impala": [],
    "appo": ["algo.kl_coeff=1", "algo.kl_target=1e-5", "algo.target_period=4"],
    "ppo": ["algo.minibatch_size=16"],
    "ppg": ["algo.minibatch_size=16", "algo.policy_iterations=4", "algo.aux_minibatch_size=64"],
}


@pytest.mark.parametrize("algo", ALGOS)
def test_a_resumed_run_ends_with_the_weights_of_one_never_stopped(algo, monkeypatch):
    """Envs start afresh on resume. Here each rollout is made to depend on the weights alone, so that
    everything else has to carry on exactly: optimisers, schedules, KL, target, normalisers, shuffling, the store."""
    from pronk.collection.runner import Runner
    from pronk.collection.workers.local import LocalWorkers

    request = LocalWorkers.request

    def from_scratch(self, *args):
        self._runners[0] = Runner(self._runners[0]._plan, 0)
        return request(self, *args)

    monkeypatch.setattr(LocalWorkers, "request", from_scratch)
    job = [f"algo={algo}", *STATEFUL[algo], "algo.entropy_coeff=[[0,0.1],[600,0]]"]
    whole, stopped = quick(*job), quick(*job, callback=StopsAt(6))
    assert stopped.updates == 6 and stopped.weights_sha256 != whole.weights_sha256
    resumed = resume(stopped.run_dir)
    assert (resumed.weights_sha256, resumed.updates, resumed.steps) == (
        whole.weights_sha256,
        whole.updates,
        whole.steps,
    )


@pytest.mark.parametrize(
    "mode",
    [
        "collection=ray_async pipeline=circular",
        "collection=local_async pipeline=replay",
        pytest.param("collection=ray_sync pipeline=threaded", marks=pytest.mark.full),
    ],
)
def test_a_resume_that_goes_back_carries_on_the_metrics_in_a_new_mlflow_run(mode, store):
    first = quick(*mode.split(), *store.overrides, "run_dir=a b/é", "checkpoint.every_steps=200", "checkpoint.keep=9")
    for later in saved(first.run_dir)[1:]:  # as if it had been killed soon after its first checkpoint
        later.unlink()
    at = checkpoint(first.run_dir)
    with (first.run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 99')
    second = resume("a b/é")
    assert_adds_up(second)
    assert second.steps["dropped"] == at["progress"]["counts"].get("in_flight", 0)
    steps = [row["env_steps"] for row in rows(first.run_dir)]
    assert at["env_steps"] in steps and all(0 < b - a <= 64 for a, b in zip([0, *steps], steps, strict=False))
    old, run = store.runs()
    assert (old.info.run_id, old.data.tags["pronk.superseded_by"]) == (first.mlflow_run_id, run.info.run_id)
    assert (run.info.run_id, run.info.status) == (second.mlflow_run_id, "FINISHED")
    assert run.data.tags["pronk.resumed_at"] == str(at["env_steps"])
    assert {(row["env_steps"], row["train_seconds"]) for row in rows(first.run_dir)} <= set(
        store.history(run.info.run_id, "train_seconds")
    )


def test_new_steps_and_rates_apply_and_are_recorded_and_a_new_width_is_refused(store):
    run_dir = quick(*store.overrides).run_dir
    with pytest.raises(pronk.Refused, match=r"model\.hidden cannot change on resume"):
        resume(run_dir, "model.hidden=[32]")
    with pytest.raises(pronk.Refused, match="algo cannot change on resume"):
        resume(run_dir, "algo=ppo")
    assert result_of(run_dir)["status"] == "finished"

    assert resume(run_dir, "total_steps=1200").env_steps >= 1200
    assert rows(run_dir)[-3]["algo/lr"] > 0  # the decay was stretched
    resume(run_dir, "total_steps=1500", "algo.lr=0.0123")
    assert rows(run_dir)[-1]["algo/lr"] == yaml.safe_load((run_dir / "config.yaml").read_text())["algo"]["lr"] == 0.0123
    changes = [json.loads(line) for line in (run_dir / "changes.jsonl").read_text().splitlines()]
    assert [(one["key"], one["value"]) for one in changes[-2:]] == [("total_steps", 1500), ("algo.lr", 0.0123)]
    (run,) = store.runs()
    assert (run.data.params["total_steps"], run.data.tags["changed.total_steps"]) == ("600", "1500")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:20000] + b"????" + data[20004:], lambda data: b""],
)
def test_a_damaged_checkpoint_is_skipped_with_a_warning(damage, caplog):
    run_dir = quick("checkpoint.every_steps=200").run_dir
    newest = saved(run_dir)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert 400 <= checkpoint(run_dir)["env_steps"] < 600
    assert resume(run_dir).status == "finished"
    assert f"{newest} is not a whole checkpoint" in caplog.text
    assert checkpoint(run_dir)["env_steps"] >= 600


def test_a_save_on_a_full_disk_harms_no_earlier_one_and_the_run_goes_on(caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    class FillsDisk(pronk.Callback):
        def on_report(self, metrics, run):
            full = 4 <= metrics["speed/updates"] < 8
            resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]) if full else limits)
            if metrics["speed/updates"] == 7:
                self.files = sorted(path.name for path in Path("run/checkpoints").iterdir())
                self.steps = checkpoint("run")["progress"]["updates"]

    disk = FillsDisk()
    try:
        assert (
            quick(
                "checkpoint.every_steps=1", "checkpoint.keep=1", "run_dir=run", "env.id=toys:Constant-v0", callback=disk
            ).status
            == "finished"
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (disk.steps, disk.files) == (3, ["best.pt", "step-000000000000192.pt"])
    assert "was not saved" in caplog.text


def test_keep_bounds_the_checkpoints_and_the_best_policy_is_kept_apart():
    run_dir = quick("checkpoint.every_steps=1", "checkpoint.keep=2", "eval.every_steps=100").run_dir
    assert len(saved(run_dir)) == 2
    scores = [(row["eval/return_mean"], row["env_steps"]) for row in rows(run_dir) if "eval/return_mean" in row]
    assert archive.read(run_dir / "checkpoints/best.pt")["env_steps"] == max(scores)[1]


def test_a_best_policy_from_the_final_evaluation_is_not_replaced_by_a_worse_one():
    first = quick("env.id=toys:Lucky", "env.kwargs.bonus=100", "eval.every_steps=10000")
    resume(first.run_dir, "env.kwargs.bonus=0", "total_steps=900")
    assert archive.read(first.run_dir / "checkpoints/best.pt")["env_steps"] == first.env_steps


def test_lists_that_are_no_schedules_stay_and_a_new_null_is_stored():
    variant = "+eval.variants.far.kwargs.note=[[0,0,1],[600,0,0]]"
    run_dir = quick("env.id=toys:Lucky", variant).run_dir
    resume(run_dir, "env.kwargs.note=null")
    assert Folder(run_dir).read_config()["env"]["kwargs"] == {"note": None}
    resume(run_dir, "total_steps=900")
    assert Folder(run_dir).read_config()["eval"]["variants"]["far"]["kwargs"]["note"] == [[0, 0, 1], [600, 0, 0]]


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_checkpoint_never_runs_code_and_a_newer_format_is_refused():
    torch.save({"format": 1, "policies": Runs()}, "bad.pt", pickle_module=pickle)
    with pytest.raises(pronk.Refused, match=r"is intact, but .* runs no pickled code"):
        pronk.load_policy("bad.pt")
    assert not Path("ran").exists()
    torch.save({"format": archive.FORMAT + 1}, "new.pt")
    with pytest.raises(pronk.Refused, match="Upgrade pronk"):
        pronk.load_policy("new.pt")


def test_runs_that_start_together_get_folders_of_their_own():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: Folder.create(None, "same").path, range(8)))) == 8


def test_a_running_or_used_folder_is_refused():
    class Intrudes(pronk.Callback):
        def on_report(self, metrics, run):
            with pytest.raises(pronk.Refused, match="in use by a running job"):
                resume("run")

    quick("run_dir=run", callback=Intrudes())
    with pytest.raises(pronk.Refused, match="resume=run"):
        quick("run_dir=run")
    with pytest.raises(pronk.Refused, match="is not the folder of a run"):
        resume("nowhere")
