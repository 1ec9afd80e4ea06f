"""The native engine: the one place that wires envs, collector, pipeline, algorithm and scheme together."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from pronk.cluster.start import connect, cores
from pronk.collection.collector import Collector, Workers
from pronk.collection.local import LocalWorkers, ThreadWorkers
from pronk.config.schema import Config
from pronk.errors import LearnerLost
from pronk.heap import keeping_freed_memory
from pronk.learners.loop import Learner
from pronk.learners.progress import Note, Progress
from pronk.learners.single import Single
from pronk.learners.team import Team
from pronk.ledger import Ledger
from pronk.pipeline.assemble import Pipeline
from pronk.runs.checkpoints import Checkpoints
from pronk.runs.prepare import Job
from pronk.runs.run import Run
from pronk.runs.signals import Killed
from pronk.runs.supervisor import Supervisor
from pronk.seeds import derive

log = logging.getLogger("pronk")

SMALL_MODEL = 100_000  # parameters; below this a second thread costs more than it gives


def train(run: Run, checkpoint: dict[str, Any] | None) -> None:
    """Train and evaluate. A group that loses a learner starts again from the last checkpoint."""
    if run.config.needs_ray:
        connect(run.config.ray)
        run.signals.install()
    restarts = 0
    while True:
        try:
            with ExitStack() as stack:
                _train_once(run, checkpoint, stack).evaluate_final()
            return
        except LearnerLost as lost:
            allowed = run.config.learners.max_restarts
            checkpoint = Checkpoints(run.folder.path).latest()
            if restarts == allowed or checkpoint is None or run.signals.received:
                raise
            restarts += 1
            steps = checkpoint["env_steps"]
            log.warning("%s Restarting all learners from step %d (restart %d of %d).", lost, steps, restarts, allowed)
            run.rewind(steps)


def _train_once(run: Run, checkpoint: dict[str, Any] | None, stack: ExitStack) -> Supervisor:
    config, job = run.config, Job(run.config, run.job.plan, run.job.device, run.job.stored)
    build = functools.partial(build_learner, job, checkpoint)
    seats = race = group = None
    with run.signals.raising():
        if config.needs_ray:
            seats, race, group = _use_ray(job, stack)
        if group:
            group.start(build, race)
    try:
        with run.signals.raising():
            learner = build(stack, group.meeting.attend if group else lambda *_: Single(), seats, race)
        stack.enter_context(run.signals.calling(learner.stop))
        if group:
            group.on_failure += [learner.stop, learner.scheme.abort]
        supervisor = Supervisor(run, learner, checkpoint)
        _learn(learner, supervisor, alone=group is None)
    except LearnerLost as lost:
        raise (group.cause(lost) if group else lost) from None
    if group:
        group.join()
    return supervisor


def _learn(learner: Learner, supervisor: Supervisor, alone: bool) -> None:
    try:
        while batch := learner.step():
            supervisor.after_update(batch)
    except Killed:  # during a periodic evaluation
        learner.step()
    except BaseException:
        if alone and learner.whole and learner.version:  # an env or a worker failed: keep what was learned
            learner.progress.add(Note(0, learner.ledger.counts()))
            supervisor.stop_clock()
            with suppress(Exception):  # the original error matters more
                supervisor.save(learner.state_dict())
        raise
    finally:
        supervisor.stop_clock()
    supervisor.conclude(learner.finish())


def _use_ray(job: Job, stack: ExitStack) -> tuple[Any, Any, Any]:
    """Reserve room for the job's actors. Returns the seats, the preemption race and the group of learners."""
    from pronk.cluster.placement import beside_launcher, reserve
    from pronk.collection.preemption import Race

    config = job.config
    seats, gpu = stack.enter_context(reserve(config, job.device == "cuda"))
    if gpu is not None:
        torch.cuda.set_device(gpu)
    race = group = None
    if fraction := config.collection.preempt_fraction:
        workers = config.learners.count * config.collection.workers
        race = stack.enter_context(closing(Race(fraction, workers, beside_launcher())))
    if config.learners.name != "single":
        from pronk.learners.group import Group

        group = stack.enter_context(closing(Group(config.learners, seats)))
    return seats, race, group


def build_learner(
    job: Job,
    checkpoint: dict[str, Any] | None,
    stack: ExitStack,
    attend: Callable[[int, torch.device], Single],
    seats: Any,
    race: Any,
) -> Learner:
    """One learner with its workers and pipeline, collecting already. `stack` closes them."""
    config, rank = job.config, seats.rank if seats else 0
    device = torch.device("cuda", torch.cuda.current_device()) if job.device == "cuda" else torch.device("cpu")
    scheme = stack.enter_context(closing(attend(rank, device)))
    progress = Progress(list(job.plan.blueprints), checkpoint and checkpoint["progress"])
    ledger = Ledger(config.trace and rank == 0)
    workers = stack.enter_context(closing(_workers(job, rank, progress.env_steps, ledger, seats, race)))

    stack.callback(torch.set_num_threads, torch.get_num_threads())
    stack.enter_context(threadpool_limits(1, user_api="blas"))
    torch.set_num_threads(1)  # the first weights then do not depend on the number of threads
    stack.enter_context(torch.random.fork_rng(devices=[]))
    torch.manual_seed(derive(config.seed, "torch", rank))
    team = Team(config, job.plan.blueprints, checkpoint["policies"] if checkpoint else job.stored, scheme, device)
    own = checkpoint["learners"][rank % len(checkpoint["learners"])] if checkpoint else None
    for name, member in team.members.items():
        if own:
            member.algorithm.load_state_dict(own["algorithms"][name])
        scheme.adopt(name, member.algorithm.parameters(), checkpoint["optimizers"][name] if checkpoint else {})
    if own:
        torch.set_rng_state(own["torch_rng"])
    team.advance(progress.env_steps)
    if job.device == "cpu" and sum(len(flat.weights) for flat in scheme.flat.values()) >= SMALL_MODEL:
        stack.enter_context(keeping_freed_memory())
        torch.set_num_threads(config.engine.threads or _spare_cores(config))
    else:
        torch.set_num_threads(config.engine.threads or 1)

    workers.wait_until_ready()
    scheme.gather(None)  # so that no learner's start-up counts as training time
    collector = Collector(
        config.collection, workers, ledger, config.pipeline.broadcast_interval, config.rollouts_per_batch
    )
    # Not by rank: learners in step must reuse batches at the same moments.
    seed = derive(config.seed, "pipeline", progress.env_steps)
    pipeline = stack.enter_context(
        closing(Pipeline(config, collector, ledger, device, seed, lambda: progress.env_steps))
    )
    learner = Learner(config, team, scheme, collector, pipeline, ledger, progress)
    learner.publish()
    return learner


def _workers(job: Job, rank: int, env_steps: int, ledger: Ledger, seats: Any, race: Any) -> Workers:
    settings = job.config.collection

    def seed(worker: int, life: int) -> int:
        return derive(job.config.seed, "worker", rank, worker, life, env_steps)

    if settings.on_ray:
        from pronk.collection.remote import RayWorkers

        return RayWorkers(job.plan, seed, settings, seats, ledger, race)
    return (ThreadWorkers if settings.overlaps else LocalWorkers)(job.plan, seed, settings.workers, race)


def _spare_cores(config: Config) -> int:
    """The learner's share of the cores, less those that collect at the same time."""
    busy = config.collection.workers if config.collection.overlaps else 0
    return max(1, cores() // config.learners.count - busy)
