"""Play an env at random for a few seconds, through the runner and the checks that training uses."""

import dataclasses
import hashlib
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Box

from pronk.agents.building import make_agent
from pronk.agents.exploration.strategies import Uniform
from pronk.collection.runner import Runner, RunnerPlan
from pronk.config.schema import Config
from pronk.envs.episodes import LastInfo
from pronk.rollout import Rollout, Snapshot
from pronk.runs.preflight.job import Job, prepare

SECONDS = 3.0  # A trial ends after this long, or after EPISODES.
EPISODES = 200
LENGTH = 8  # steps in a rollout, after each of which both limits are checked
RANDOM_EPISODES = 50


@dataclass
class Trial:
    """What random play has shown of an env."""

    steps: int = 0
    env_seconds: float = 0.0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    returns: dict[str, list[float]] = field(default_factory=dict)  # by policy
    lengths: list[float] = field(default_factory=list)
    last_info: LastInfo = field(default_factory=LastInfo)
    ranges: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # by policy and part
    boxes: dict[tuple[str, str], Box] = field(default_factory=dict)  # the spaces of those parts that are a Box
    rewarded: bool = False
    digests: list[bytes] = field(default_factory=list)  # of each rollout
    repeats: bool = True

    def add(self, rollout: Rollout) -> None:
        episodes = rollout.info.episodes
        self.steps += rollout.info.steps
        self.env_seconds += rollout.info.env_seconds
        self.seconds += rollout.info.seconds
        self.cpu_seconds += rollout.info.cpu_seconds
        self.last_info.add(episodes, len(self.lengths))
        self.lengths += episodes.lengths.tolist()
        self.digests.append(_digest(rollout))
        for policy, columns in rollout.columns.items():
            self.returns.setdefault(policy, []).extend(episodes.returns[policy].tolist())
            self.rewarded |= bool(columns.rewards.any())
            for name, array in columns.obs.items() if columns.valid.any() else ():
                seen = np.concatenate([array[:-1][columns.valid], self.ranges.get((policy, name), array[0, :0])])
                self.ranges[policy, name] = np.asarray(seen.min(0)), np.asarray(seen.max(0))


def trial_plan(job: Job) -> RunnerPlan:
    """Plan to play the env in Python: two copies if a process of the job has several, since a second may not open."""
    collection = job.config.collection
    envs = min(2, collection.envs_per_worker if collection.on_ray else collection.num_envs)
    attributes = job.config.env.attributes_at(0)
    return dataclasses.replace(
        job.plan, recipe=job.env.recipe, envs=envs, length=LENGTH, device="cpu", attributes=attributes, league=()
    )


def random_rollouts(runner: Runner, plan: RunnerPlan, seconds: float) -> Iterator[Rollout]:
    weights = {name: make_agent(blueprint).flat_weights() for name, blueprint in plan.blueprints.items()}
    deadline = time.monotonic() + seconds
    snapshot = Snapshot(0, weights, dict.fromkeys(weights, Uniform()))
    while time.monotonic() < deadline:
        yield runner.rollout(snapshot)
        snapshot = dataclasses.replace(snapshot, weights={})


def try_env(job: Job) -> Trial:
    trial = Trial()
    plan = trial_plan(job)

    def rollouts(seconds: float) -> Generator[Rollout, None, None]:
        with closing(Runner(plan, job.config.seed)) as runner:
            spaces = {
                (policy, name): one.space for policy, each in runner.envs.limits.items() for name, one in each.items()
            }
            trial.boxes = {key: space for key, space in spaces.items() if isinstance(space, Box)}
            yield from random_rollouts(runner, plan, seconds)

    with closing(rollouts(SECONDS)) as played:
        while len(trial.lengths) < EPISODES and (rollout := next(played, None)):
            trial.add(rollout)
    with closing(rollouts(SECONDS / 3)) as again:
        trial.repeats = all(digest == _digest(rollout) for digest, rollout in zip(trial.digests, again, strict=False))
    return trial


def _digest(rollout: Rollout) -> bytes:
    digest = hashlib.sha256()
    for columns in rollout.columns.values():
        columns.map(lambda array: digest.update(array.tobytes()))
    return digest.digest()


def random_return(config: Config) -> float:
    """Return the mean return of uniformly random actions, played as an evaluation is."""
    job = prepare(config, here=False)
    settings = dataclasses.replace(config.eval, episodes=max(config.eval.episodes, RANDOM_EPISODES), greedy=False)
    evaluator = dataclasses.replace(job.evaluator, variants={}, settings=settings, exploration=Uniform())
    return evaluator({name: make_agent(one).flat_weights() for name, one in job.plan.blueprints.items()}).return_mean
