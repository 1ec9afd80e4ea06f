"""Run a job on RLlib, and report it under pronk's metric names."""

import logging
import math
import shutil
import time
import warnings
from contextlib import ExitStack
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch

from pronk.engines.base import build_policies, spare_cores
from pronk.engines.rllib.accounts import Accounts
from pronk.engines.rllib.support import check_supported
from pronk.errors import NotFinite, Refused
from pronk.learners.progress import is_representative
from pronk.learners.schemes.single import Single
from pronk.processes.cluster.start import connect
from pronk.runs import reports
from pronk.runs.callback import Callback
from pronk.runs.preflight.job import Job
from pronk.runs.run import Run
from pronk.runs.timers import report_timer
from pronk.store import archive
from pronk.store.metrics import Row

if TYPE_CHECKING:
    from ray.rllib.algorithms import Algorithm

log = logging.getLogger("pronk")

# This gives pronk's name for each of RLlib's learner metrics. The three algorithms spell some differently.
NAMES = (
    ("total_loss", "loss/total"),
    ("policy_loss", "loss/policy"),
    ("mean_pi_loss", "loss/policy"),
    ("vf_loss", "loss/value"),
    ("mean_vf_loss", "loss/value"),
    ("entropy", "loss/entropy"),
    ("vf_explained_var", "loss/explained_variance"),
    ("gradients_default_optimizer_global_norm", "loss/grad_norm"),
    ("default_optimizer_learning_rate", "algo/lr"),
    ("diff_num_grad_updates_vs_sampler_policy", "pipeline/lag_mean"),
)


class _Control:
    """What a callback may do to an RLlib run: it may stop the run, but change no setting."""

    def __init__(self, run: Run) -> None:
        self._result = run.result

    def stop(self, reason: str = "callback") -> None:
        self._result.stopped_by = self._result.stopped_by or reason

    def set(self, key: str, value: Any) -> None:
        raise Refused(f"engine=rllib cannot change {key} while it runs. Set engine=native.")


class RllibEngine:
    """Trains pronk's network with RLlib's PPO, IMPALA or APPO."""

    saves_checkpoints = False

    def check(self, job: Job) -> None:
        check_supported(job)

    def train(self, run: Run, checkpoint: dict[str, Any] | None) -> None:
        if run.callback and type(run.callback).on_batch is not Callback.on_batch:
            log.warning("engine=rllib never calls a callback's on_batch. Set engine=native for that.")
        _train(run)


def _train(run: Run) -> None:
    config = run.config
    job = run.job
    result = run.result
    connect(config.ray)
    run.signals.install()
    policies = build_policies(job, Single(), torch.device("cpu"), None)
    ((name, trainer),) = policies.trainers.items()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # RLlib warns of its own deprecations.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.engine.threads or spare_cores(config))
        # RLlib's seeding changes these, which would slow the jobs that follow in this process.
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        for flag in ("deterministic", "benchmark"):
            stack.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
        with run.signals.raising():
            algorithm = _build(run)
        # RLlib leaves an empty folder in ~/ray_results.
        stack.callback(shutil.rmtree, algorithm.logdir, ignore_errors=True)
        stack.callback(algorithm.stop)
        (learner,) = (one.get() for one in algorithm.learner_group.foreach_learner(lambda own: own))
        if hasattr(learner, "shutdown"):  # `stop` leaves the learner's thread running.
            stack.callback(learner.shutdown)
        network = learner.module["default_policy"].policy
        network.load_state_dict(trainer.policy.state_dict())
        network.inputs.load_statistics(trainer.policy.inputs.statistics())
        trainer.policy = network
        learner.accounts = Accounts(network.inputs, trainer.rewards, network.blueprint)
        algorithm.env_runner_group.sync_weights(from_worker_or_learner_group=algorithm.learner_group)
        _iterate(run, algorithm, learner.accounts)
    weights = policies.snapshot().weights  # This raises an error unless they are finite.
    archive.write(run.folder.path / "policy.pt", {"env_steps": result.env_steps, "policies": policies.state_dict()})
    run.saved_steps = result.env_steps
    result.weights_sha256 = policies.sha256(name)
    result.policies = {name: {"weights_sha256": result.weights_sha256, "eval_return_mean": None}}
    if config.eval.episodes and result.stopped_by:
        with run.signals.raising():
            evaluation = job.evaluator(weights)
        run.record(evaluation)
        run.report({"env_steps": result.env_steps} | reports.evaluation(evaluation))


def _build(run: Run) -> "Algorithm":
    from pronk.engines.rllib.settings import translate

    for logger in ("ray.rllib", "ray.tune", "ray.train"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    return translate(run.job).build_algo()


def _iterate(run: Run, algorithm: "Algorithm", accounts: Accounts) -> None:
    config = run.config
    result = run.result
    control = _Control(run)
    started = time.perf_counter()
    reports_due = report_timer(config.report, config.total_steps, 0)
    while not (result.stopped_by or run.signals.received):
        theirs = algorithm.train()
        counts = accounts.snapshot()
        result.env_steps = counts["trained"]
        result.updates = counts["updates"]
        result.train_seconds = time.perf_counter() - started
        result.steps_per_second = result.env_steps / result.train_seconds
        result.steps = {key: counts[key] for key in result.steps}
        result.return_mean = fmean(accounts.returns) if accounts.returns else None
        result.worker_restarts = int(theirs.get("fault_tolerance", {}).get("num_remote_worker_restarts", 0))
        row = _row(run, accounts, theirs)
        result.lag_max = max(result.lag_max, math.ceil(row.get("pipeline/lag_mean", 0)))
        stop = config.stop
        if result.env_steps >= config.total_steps:
            control.stop("total_steps")
        elif stop.seconds is not None and result.train_seconds >= stop.seconds:
            control.stop("stop.seconds")
        elif (
            stop.return_mean is not None
            and is_representative(counts["episodes"], counts["episode_steps"], result.env_steps)
            and fmean(accounts.returns) >= stop.return_mean
        ):
            control.stop("stop.return_mean")
        last = result.stopped_by or run.signals.received
        if result.env_steps and (reports_due.due(result.env_steps, result.train_seconds) or last):
            if result.return_mean is not None:
                steady = {"episode/return_mean": result.return_mean, "episode/length_mean": fmean(accounts.lengths)}
                row |= reports.episode_means(steady, accounts.recent.take(), run.metrics.last)
            run.report(row)
            if run.callback:
                run.callback.on_report(dict(run.metrics.last), control)


def _row(run: Run, accounts: Accounts, theirs: dict[str, Any]) -> Row:
    result = run.result
    learned = theirs.get("learners", {}).get("default_policy", {})
    row: Row = {
        "env_steps": result.env_steps,
        "train_seconds": result.train_seconds,
        "speed/steps_per_second": result.steps_per_second,
        "speed/updates": result.updates,
        "episode/count": accounts.counts["episodes"],
        "pipeline/worker_restarts": result.worker_restarts,
    }
    row |= {f"pipeline/{key}": count for key, count in result.steps.items() if key != "trained"}
    row |= {ours: float(learned[name]) for name, ours in NAMES if name in learned}
    if math.isinf(row.get("loss/total", 0)):  # NaN is no error, since RLlib reports it for a metric with no new value.
        raise NotFinite(f"loss/total became {row['loss/total']}. Lower algo.lr.")
    return {name: value for name, value in row.items() if math.isfinite(value)}
