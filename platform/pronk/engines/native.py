"""The native engine: the one place that wires envs, collector, pipeline, algorithm and scheme together."""

import dataclasses
import functools
import itertools
import logging
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import torch
from threadpoolctl import threadpool_limits

from pronk.backends.base import SMALL_MODEL, TorchBackend
from pronk.collection.collector import Collector
from pronk.collection.datasets.dataset import DatasetRunner
from pronk.collection.global_random import seed_globals
from pronk.collection.ledger import Ledger
from pronk.collection.runner import Runner
from pronk.collection.workers.local import LocalWorkers, ThreadWorkers
from pronk.data.assemble import Pipeline
from pronk.diagnostics.bottleneck import AFTER_FALLBACK
from pronk.engines.base import build_policies, spare_cores
from pronk.errors import LearnerLost, Refused
from pronk.interfaces import Backend, Workers
from pronk.learners.league import League
from pronk.learners.loop import Learner, adopt_policies
from pronk.learners.policies import PolicySet
from pronk.learners.progress import Progress, ProgressReport
from pronk.learners.schemes.base import Scheme
from pronk.learners.schemes.single import Single
from pronk.learners.trainer import named_algorithms
from pronk.processes.cluster.start import connect, uses_ray
from pronk.runs.preflight.dataset_checks import open_goals
from pronk.runs.preflight.job import Job
from pronk.runs.run import Run
from pronk.runs.signals import Killed
from pronk.runs.supervisor import Supervisor
from pronk.store.checkpoints import Checkpoints
from pronk.system.guest import random_states_kept
from pronk.system.heap import keeping_freed_memory
from pronk.system.process import MOST_ON_A_CORE, cores
from pronk.system.seeds import derive

if TYPE_CHECKING:
    from pronk.collection.workers.preemption import Preemption
    from pronk.compiler.guarded_tape import Player
    from pronk.data.replay.buffer import ReplayBuffer
    from pronk.learners.group import Join, LearnerGroup
    from pronk.processes.cluster.placement import Placement

LOW_WAIT_SHARE = 0.25  # A learner seldom waits for batches if it does so for less than this share of its update time.
log = logging.getLogger("pronk")


class NativeEngine:
    """Trains a job on pronk's own collectors, pipelines and learners."""

    saves_checkpoints = True

    def check(self, job: Job) -> None:
        collection = job.config.collection
        if collection.on_ray and not uses_ray(job.config) and collection.workers > MOST_ON_A_CORE * cores():
            raise Refused(
                f"This machine is too small for collection.workers={collection.workers}: "
                f"{collection.workers / MOST_ON_A_CORE:g} CPUs requested, {cores()} available. "
                "Ask for fewer, or use a cluster."
            )

    def train(self, run: Run, checkpoint: dict[str, Any] | None) -> None:
        """Train the job. A group that loses a learner starts again from the last checkpoint."""
        if uses_ray(run.config):
            connect(run.config.ray)
            run.signals.install()
            run.job = _on_devices_that_exist(run.job)
        run.result.backend, run.result.backend_reason = run.job.backend
        plan = run.job.plan
        run.result.acting_backend = (
            "compiled" if plan.compiled and plan.device == "cpu" and not run.job.env.on_gpu else "torch"
        )
        for restart in itertools.count(1):
            try:
                with ExitStack() as stack:
                    _train_once(run, checkpoint, stack)
                return
            except LearnerLost as lost:
                allowed = run.config.learners.max_restarts
                checkpoint = Checkpoints(run.folder.path).latest()
                if restart > allowed or checkpoint is None or run.signals.received:
                    raise
                steps = checkpoint["env_steps"]
                log.warning(
                    "%s Restarting all learners from step %d (restart %d of %d).", lost, steps, restart, allowed
                )
                run.rewind(steps)


def _on_devices_that_exist(job: Job) -> Job:
    from pronk.processes.cluster.placement import gpus_within_reach

    learners = job.config.learners.count
    if job.config.device != "auto" or job.device == "cpu" or learners == 1 or learners <= (gpus := gpus_within_reach()):
        return job
    log.warning("The %d learners would need a GPU each, and there is room for %d. They run on the CPU.", learners, gpus)
    return dataclasses.replace(job, device="cpu")


def _train_once(run: Run, checkpoint: dict[str, Any] | None, stack: ExitStack) -> None:
    job = dataclasses.replace(run.job, config=run.config)  # A callback may have changed the config.
    if checkpoint:
        Checkpoints(run.folder.path).replay.fill(checkpoint)
    build = functools.partial(build_learner, job, checkpoint)
    placement = None
    preemption = None
    group = None
    with run.signals.raising():
        if uses_ray(job.config):
            placement, preemption, group = _use_ray(job, stack)
        if group:
            group.start(build, preemption)
    try:
        with run.signals.raising():
            learner = build(stack, group.rendezvous.join if group else lambda *_: Single(), placement, preemption)
        stack.enter_context(run.signals.calling(learner.stop))
        if group:
            group.on_failure += [learner.stop, learner.scheme.abort]
        supervisor = Supervisor(run, learner, checkpoint)
        _learn(learner, supervisor, alone=group is None)
    except LearnerLost as lost:
        raise (group.cause(lost) if group else lost) from None
    if run.result.bottleneck == "learner" and any(backend.obstacle for backend in learner.backends.values()):
        run.result.advice = AFTER_FALLBACK
    if group:
        group.join()
    learner.collector.close_workers()
    supervisor.evaluate_final()


def _learn(learner: Learner, supervisor: Supervisor, alone: bool) -> None:
    try:
        supervisor.evaluate_first()
        while batch := learner.step():
            supervisor.after_update(batch)
    except Killed:  # A signal came during an evaluation.
        learner.step()
    except BaseException:
        if alone and learner.is_consistent and learner.version:  # An env or a worker failed, so keep what was learned.
            learner.progress.add(ProgressReport(0, learner.ledger.counts()))
            supervisor.stop_clock()
            try:
                supervisor.save(learner.state_dict())
            except Exception as error:  # The original error matters more.
                log.warning("The run could not be saved either: %s", error)
        raise
    finally:
        supervisor.stop_clock()
    supervisor.conclude(learner.finish())


def _use_ray(job: Job, stack: ExitStack) -> "tuple[Placement, Preemption | None, LearnerGroup | None]":
    """Reserve room for the job's actors, and start those that its learners share."""
    from pronk.collection.workers.preemption import Preemption
    from pronk.processes.cluster.placement import beside_launcher, reserve

    config = job.config
    learners = config.learners
    collection = config.collection
    placement, gpu = stack.enter_context(
        reserve(learners.count, collection, job.device == "cuda", config.ray.wait_seconds, job.env.on_gpu)
    )
    if gpu is not None:
        stack.enter_context(torch.cuda.device(gpu))
    preemption = None
    group = None
    if fraction := collection.preempt_fraction:
        workers = learners.count * collection.workers
        preemption = stack.enter_context(closing(Preemption(fraction, workers, beside_launcher())))
    if learners.name != "single":
        from pronk.learners.group import LearnerGroup

        group = stack.enter_context(closing(LearnerGroup(learners, placement)))
    return placement, preemption, group


def build_learner(
    job: Job,
    checkpoint: dict[str, Any] | None,
    stack: ExitStack,
    join: "Join",
    placement: "Placement | None",
    preemption: "Preemption | None",
) -> Learner:
    """Build one learner with its workers and pipeline, and start collecting. `stack` closes them."""
    config = job.config
    rank = placement.rank if placement else 0
    device = torch.device("cuda", torch.cuda.current_device()) if job.device == "cuda" else torch.device("cpu")
    scheme = stack.enter_context(closing(join(rank, device)))
    progress = Progress(list(job.plan.blueprints), checkpoint["progress"] if checkpoint else None)
    ledger = Ledger(config.trace and rank == 0)
    workers = stack.enter_context(closing(_workers(job, progress.env_steps, ledger, placement, preemption)))

    stack.callback(torch.set_num_threads, torch.get_num_threads())
    stack.enter_context(threadpool_limits(1, user_api="blas"))
    torch.set_num_threads(1)  # The first weights then do not depend on the number of threads.
    stack.enter_context(random_states_kept())
    seed_globals(derive(config.seed, "global", rank, 0))  # A user's `__init__` then draws the same on resume.
    torch.manual_seed(derive(config.seed, "torch", rank))
    policies = build_policies(job, scheme, device, checkpoint)
    if progress.env_steps:
        seed_globals(derive(config.seed, "global", rank, progress.env_steps))
    adopt_policies(policies, scheme, checkpoint)
    policies.advance(progress.env_steps)
    backends = _backends(job, policies, scheme, ledger, stack)

    workers.wait_until_ready()
    scheme.gather(None)  # All wait here, so that no learner's start-up counts as training time.
    collection = config.collection
    rollouts = config.rollouts_per_batch
    collector = Collector(collection, workers, ledger, config.pipeline.broadcast_interval, rollouts)
    # Synchronous learners must reuse batches at the same moments, so neither rank nor timing may affect the mixing.
    seed = derive(config.seed, "pipeline", progress.env_steps)
    as_ready = collection.free_running and not config.learners.synchronous
    replay = _replay(job, progress, checkpoint, rank, stack) if config.pipeline.replays else None
    pipeline = Pipeline(
        config.pipeline,
        rollouts,
        collector,
        ledger,
        device,
        seed,
        as_ready,
        replay,
        lambda name: policies.trainers[policies.players[name]].algorithm.settings.draws(),
    )
    stack.callback(pipeline.close)
    learner = Learner(
        policies,
        backends,
        scheme,
        collector,
        pipeline,
        ledger,
        progress,
        config.total_steps,
        config.pipeline,
        config.env.schedule,
        counts_draws=config.pipeline.name == "transitions" and not collection.offline,
    )
    if config.policies.league:
        (trainer,) = policies.trainers.values()
        learner.league = League(config.policies, config.total_steps, trainer, checkpoint and checkpoint["league"])
    learner.publish()
    return learner


def _stored_replay(job: Job, checkpoint: dict[str, Any], rank: int) -> dict[str, Any] | None:
    """Return this learner's saved buffer, or None unless all have one, since they must end their warm-up together."""
    saved = [own.pop("replay", None) for own in checkpoint["learners"]]  # Popping lets their memory be freed.
    if all(one and all(ring["pieces"] for ring in one["rings"].values()) for one in saved):
        return saved[rank]
    if rank == 0 and 0 < checkpoint["env_steps"] < job.config.total_steps:
        log.warning(
            "The checkpoint does not hold the replay buffer. Replay waits until it has pipeline.warmup=%d rows again.",
            job.config.pipeline.warmup,
        )
    return None


def _replay(
    job: Job, progress: Progress, checkpoint: dict[str, Any] | None, rank: int, stack: ExitStack
) -> "ReplayBuffer":
    from pronk.data.replay.buffer import ReplayBuffer
    from pronk.data.replay.demonstrations import Demonstrations

    config = job.config
    stored = _stored_replay(job, checkpoint, rank) if checkpoint else None
    seed = derive(config.seed, "replay", rank, progress.env_steps)
    settings = config.pipeline
    goals = stack.enter_context(open_goals(job.env)) if settings.hindsight else None
    source = job.datasets.get("pipeline.demonstrations")
    demonstrations = Demonstrations(source.read(), settings.demonstration_share) if source else None
    return ReplayBuffer(
        settings, config.batch_size, job.stacked, lambda: progress.env_steps, seed, stored, goals, demonstrations
    )


def _backends(job: Job, policies: PolicySet, scheme: Scheme, ledger: Ledger, stack: ExitStack) -> dict[str, Backend]:
    """Make a back end for each algorithm that ever learns, and set torch's threads to suit them."""
    config = job.config
    algorithms = named_algorithms([policies.trainers[name] for name in config.policies.scored])

    def configure_torch() -> None:
        large = job.device == "cpu" and sum(len(flat.weights) for flat in scheme.flat.values()) >= SMALL_MODEL
        if large:
            stack.enter_context(keeping_freed_memory())
        torch.set_num_threads(config.engine.threads or (spare_cores(config) if large else 1))

    if job.backend.name == "torch":
        configure_torch()
        return {name: TorchBackend(name, algorithm, scheme) for name, algorithm in algorithms.items()}
    from pronk.backends.compiled import CompiledBackend

    torch.set_num_threads(config.engine.threads or 1)  # Only a user's stage or callback uses these threads.
    player = _player(job, policies, ledger, stack)
    options = config.pipeline.prioritized, None if config.engine.backend == "compiled" else configure_torch
    return {name: CompiledBackend(name, one, scheme, player, *options) for name, one in algorithms.items()}


def _player(job: Job, policies: PolicySet, ledger: Ledger, stack: ExitStack) -> "Player":
    from pronk.compiler.play.graph import GraphPlayer
    from pronk.compiler.play.player import CpuPlayer

    if policies.device.type == "cuda":
        return GraphPlayer(policies.device)
    for name in job.config.policies.scored:
        policies.trainers[name].compile_sums()
    most = job.config.engine.threads or max(1, cores() // job.config.learners.count)
    fewest = job.config.engine.threads or spare_cores(job.config)

    def threads_now() -> int:
        """Return how many threads to use. A learner that seldom waits holds the workers up, so it takes their cores."""
        seconds = ledger.seconds()
        return most if seconds["wait"] < LOW_WAIT_SHARE * seconds["update"] else fewest

    return stack.enter_context(closing(CpuPlayer(most, threads_now)))


def _workers(
    job: Job, env_steps: int, ledger: Ledger, placement: "Placement | None", preemption: "Preemption | None"
) -> Workers:
    settings = job.config.collection
    rank = placement.rank if placement else 0

    def seed(worker: int, life: int) -> int:
        return derive(job.config.seed, "worker", rank, worker, life, env_steps)

    if source := job.datasets.get("collection.dataset"):
        drawing = functools.partial(DatasetRunner, source.read(), next(iter(job.plan.blueprints)), settings)
        return LocalWorkers(lambda worker: drawing(seed(worker, 0), worker), settings.workers, None)
    attributes = job.config.env.attributes_at(env_steps)
    plan = dataclasses.replace(job.plan, first_index=rank * settings.num_envs, attributes=attributes)
    if plan.device == "cuda":  # The GPU needs its number, since each thread starts on GPU 0.
        plan = dataclasses.replace(plan, device=f"cuda:{torch.cuda.current_device()}")
    if settings.on_ray:
        from pronk.collection.workers.remote import RemoteWorkers

        plan = plan.with_programs(job.env.agents_by_policy)
        return RemoteWorkers(plan, seed, settings, placement, ledger, preemption)
    plan = dataclasses.replace(plan, hands_over_tensors=True)
    kind = ThreadWorkers if settings.overlaps else LocalWorkers
    return kind(lambda worker: Runner(plan, seed(worker, 0), worker), settings.workers, preemption)
