"""Short ways to build the real parts, and to run real jobs."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import gymnasium
import psutil
import pytest
import torch

import pronk
from pronk.backends.optimizer import StepSettings
from pronk.collection.ledger import Ledger
from pronk.collection.runner import Runner
from pronk.commands import launch
from pronk.data.loader import Loader
from pronk.engines.base import build_policies
from pronk.learners.loop import adopt_policies
from pronk.learners.schemes.single import Single
from pronk.runs.preflight.job import prepare
from pronk.store.checkpoints import Checkpoints
from pronk.store.folder import Folder
from pronk.store.result import Result

ROOT = Path(__file__).resolve().parents[2]
QUIET = ["tracking.enabled=false", "report.progress=false", "device=cpu"]
LOCAL = ["collection=local_sync", "pipeline=direct"]
SMALL = [
    "collection.num_envs=8",
    "collection.rollout_length=8",
    "total_steps=600",
    "eval.episodes=2",
    "eval.max_steps=64",
]
RAW = ["model.normalize_rewards=false", "model.normalize_observations=false"]
ALGOS = ["impala", "appo", "ppo", "ppg"]
TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
needs_rllib = pytest.mark.skipif(not importlib.util.find_spec("ormsgpack"), reason="needs the rllib extra")
needs_box2d = pytest.mark.skipif(sys.version_info >= (3, 14), reason="Box2D has no build for this Python")


def train(*overrides, callback=None):
    return pronk.train([*QUIET, "engine.threads=1", *overrides], callback)


def quick(*overrides, callback=None):
    """A few small updates in this process."""
    return train(*LOCAL, *SMALL, *overrides, callback=callback)


def configure(*overrides):
    return launch.interpret([*QUIET, *overrides], False, [])


def rows(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def result_of(run_dir):
    return json.loads(Path(run_dir, "result.json").read_text())


def checkpoint(run_dir):
    return Checkpoints(Path(run_dir)).latest()


def stored_run(score, *overrides, failure=None, error="it failed", cost=0):
    """A run's folder whose training return rises evenly to `score` over ten reports."""
    folder = Folder.create(None, " ".join(overrides))
    folder.write_config(launch.interpret([*QUIET, *overrides], False, [], opens_env=False))
    steady = {"pipeline/lag_mean": 2, "custom/cost": cost}
    reports = [{"env_steps": 100 * n, "train_seconds": n, "episode/return_mean": score * n / 10} for n in range(1, 11)]
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(row | steady) + "\n" for row in reports))
    ending = {"status": "failed", "failure": failure, "error": error} if failure else {"status": "finished"}
    folder.write_result(Result(folder.path, eval_return_mean=score, steps_per_second=100, **ending))
    return folder.path


def assert_adds_up(result):
    steps = result.steps
    assert steps["sampled"] == steps["trained"] + steps["dropped"] + steps["in_flight"]
    assert steps["trained"] == result.env_steps > 0


class Bench:
    """A job's parts on a workbench: one policy, its algorithm, and rollouts on demand."""

    def __init__(self, *overrides, scheme=None, device="cpu"):
        self.job = prepare(configure(*LOCAL, *SMALL, "algo.settings=basic", *overrides))
        self.scheme, self.device = scheme or Single(), torch.device(device)
        self.policies = build_policies(self.job, self.scheme, self.device, None)
        adopt_policies(self.policies, self.scheme, None)
        *_, self.trainer = self.policies.trainers.values()
        self.policy, self.algorithm = self.trainer.policy, self.trainer.algorithm

    def rollouts(self, count=1, seed=0, preempted=None):
        self.trainer.changed()
        with closing(Runner(self.job.plan, seed)) as runner:
            return [runner.rollout(self.policies.snapshot(), preempted) for _ in range(count)]

    def batch(self, seed=0):
        return Loader(self.device, Ledger())(self.rollouts(seed=seed))

    def columns(self, seed=0):
        return self.batch(seed).columns["default"]

    def count(self, batch):
        """Add a batch to the normalisers' statistics, and return its columns as the algorithm would see them."""
        self.policies.add(self.policies.measure(batch))
        self.policy.inputs.refresh()
        return next(self.policies.training_data(batch))[1]

    def update(self, columns, lr=1e-3):
        losses = []
        for loss in self.algorithm.losses(columns):
            gradient = self.scheme.flat["default"].backward(loss)
            self.scheme.step("default", gradient, loss.steps, StepSettings(loss.optimizer, lr, 0.9, 0.999, 1e-5, 0.5))
            losses.append(loss)
        return losses

    def shake(self, module=None, size=0.1, seed=0):
        generator = torch.Generator().manual_seed(seed)
        for parameter in (module or self.policy).parameters():
            parameter.data += size * torch.randn(parameter.shape, generator=generator)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def actors(name):
    """This process's live Ray actors of one class."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()[:1]).startswith(f"ray::{name}"):
                found.append(process)
    return sorted(found, key=lambda process: process.pid)


def child_environment(**variables):
    ours = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    return ours | {"PYTHONPATH": str(ROOT / "tests" / "support")} | variables


@contextmanager
def spawned(*arguments, cwd=None, **variables):
    """`python run.py ...` as a process of its own, ended with all its descendants afterwards."""
    process = subprocess.Popen(
        [sys.executable, ROOT / "run.py", *arguments],
        env=child_environment(**variables),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        kill_tree(process)
        process.stdout.close()


def kill_tree(process):
    if process.poll() is None:
        for one in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()


class Store:
    def __init__(self, uri):
        self.uri, self.experiment = uri, uuid.uuid4().hex
        self.overrides = ["tracking.enabled=true", f"tracking.uri={uri}", f"tracking.experiment=x{self.experiment}"]

    @property
    def client(self):
        from pronk.tracking.mlflow.mlflow_store import import_mlflow

        return import_mlflow().MlflowClient(self.uri)

    def runs(self):
        experiment = self.client.get_experiment_by_name(f"x{self.experiment}")
        return self.client.search_runs([experiment.experiment_id], order_by=["start_time"])

    def history(self, run_id, key):
        return sorted((point.step, point.value) for point in self.client.get_metric_history(run_id, key))
