"""The one class that steps envs. It runs inline, on a thread or in a Ray actor, and evaluates too."""

import functools
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pronk.agents.blueprint import Blueprint
from pronk.collection.actors import make_actor
from pronk.collection.fused import FusedSteps
from pronk.collection.global_random import GlobalRandom
from pronk.collection.opponents import CHUNK, Opponents
from pronk.collection.writer import TurnWriter, Writer
from pronk.compiler.play.function import Program
from pronk.envs.adapters.autoreset import is_trusted
from pronk.envs.episodes import EpisodeCounter, LastInfos
from pronk.envs.recipe import Recipe
from pronk.errors import EnvFault
from pronk.interfaces import Actor
from pronk.rollout import Game, Rollout, RolloutInfo, Snapshot
from pronk.system.seeds import derive


@dataclass(frozen=True)
class RunnerPlan:
    """All that is needed to make a runner, in this process or in another."""

    recipe: Recipe
    blueprints: dict[str, Blueprint]
    envs: int
    length: int
    device: str = "cpu"
    compiled: bool = True  # whether an agent on the CPU acts through a tape
    dithers: bool = False  # whether the algorithm may explore by a `Dither`, which the actors then add themselves
    first_index: int = 0  # the `env_index` of worker 0's first env
    job_envs: int = 1  # how many envs the whole job trains on
    attributes: dict[str, float] = field(default_factory=dict)  # set on the envs before their first reset
    league: tuple[bool, ...] = ()  # for each agent, whether `policies.league` names it
    first_episodes: bool = False  # whether only each env's first episode is read, as in an evaluation
    hands_over_tensors: bool = False  # whether a batched env's observations may stay on its device in the rollout
    programs: dict[str, dict[int, Program]] = field(default_factory=dict)  # traced already, by policy and rows

    def with_programs(self, agents: Mapping[str, int]) -> "RunnerPlan":
        """Trace the agents that workers can then run without torch. `agents` counts each policy's in one env."""
        from pronk.agents.actors.tracing import built_in_program

        programs: dict[str, dict[int, Program]] = {}
        for name, blueprint in self.blueprints.items():
            is_plain = (
                self.compiled and self.device == "cpu" and blueprint.is_built_in and not self.recipe.settings.batched
            )
            for rows in [self.envs * agents[name], *[CHUNK] * bool(self.league)] if is_plain else ():
                if (program := built_in_program(blueprint, rows, False, self.dithers)) and not program.calls_torch:
                    programs.setdefault(name, {})[rows] = program
        return replace(self, programs=programs)


class Runner:
    """Some envs and a writer for each policy, which together produce rollouts."""

    def __init__(self, plan: RunnerPlan, seed: int, worker: int = 0, greedy: bool = False) -> None:
        self._plan = plan
        self._greedy = greedy
        self.cancelled = False  # Any thread may set it, to end the current rollout at its next step.
        self.stepped_at: float | None = None  # `perf_counter` at the last env step, while in a rollout
        self.shares_process = False  # whether other runners step on other threads meanwhile
        self._global_random = GlobalRandom(derive(seed, "constructors"), plan.recipe.settings.batched)
        first_index = plan.first_index + worker * plan.envs
        self._places = np.minimum((first_index + np.arange(plan.envs)) / max(1, plan.job_envs - 1), 1)
        with ExitStack() as stack:
            with self._global_random.swapped_in():
                self.envs = stack.enter_context(plan.recipe.open(plan.envs, first_index))
            self.envs.set_attributes(plan.attributes)
            self._writers = {name: self._make_writer(name, one) for name, one in plan.blueprints.items()}
            self._masked = any(blueprint.spaces.mask for blueprint in plan.blueprints.values())
            self._checks_resets = plan.recipe.native and plan.recipe.next_step and not is_trusted(self.envs.copies[0])
            fuses = plan.recipe.compiled and not any(one.spaces.fed_back for one in plan.blueprints.values())
            self._fused = FusedSteps(self.envs, *self._writers.values()) if fuses else None
            self.restart(seed)
            self.close = stack.pop_all().close

    def _make_actor(self, name: str, rows: int, device: str | None = None) -> Actor:
        plan = self._plan
        programs = plan.programs.get(name, {})
        manner = plan.compiled, self._greedy, plan.dithers
        return make_actor(plan.blueprints[name], rows, device or plan.device, *manner, programs)

    def _make_writer(self, name: str, blueprint: Blueprint) -> Writer:
        plan = self._plan
        envs: Any = self.envs
        if plan.recipe.settings.batched:
            from pronk.collection.batched import BatchedWriter, EveryStepWriter

            if plan.first_episodes:
                return BatchedWriter(blueprint, self._make_actor(name, envs.count), envs)
            envs.keeps_device = envs.device.type != "cpu"
            actor = self._make_actor(name, envs.count, str(envs.device) if envs.keeps_device else None)
            return EveryStepWriter(blueprint, actor, envs, plan.hands_over_tensors)
        kind = TurnWriter if envs.turn_based else Writer
        actor = self._make_actor(name, envs.columns_of(name))
        return kind(blueprint, actor, envs.limits[name], envs.label, plan.dithers)

    def restart(self, seed: int) -> None:
        """Begin new episodes, with new random streams."""
        self._stream = seed
        self._index = 0
        self._global_random = GlobalRandom(derive(seed, "global"), self._plan.recipe.settings.batched)
        with self._global_random.swapped_in():
            first = self.envs.with_extras(self.envs.reset(derive(seed, "envs")))
        for name, writer in self._writers.items():
            writer.restart(first[name], derive(seed, "actions", name))
            if self._plan.league:
                make = functools.partial(self._make_actor, name, CHUNK)
                writer.opponents = Opponents(self._plan.league, self._plan.envs, make, derive(seed, "league"))
        self.episodes = EpisodeCounter(self._plan.envs, list(self._writers))

    def rollout(self, snapshot: Snapshot, preempted: Callable[[], bool] | None = None) -> Rollout:
        """Collect the next rollout. `snapshot` needs only the policies whose weights have changed.

        Once a quarter of the steps are taken, it ends early if `preempted` says so.
        """
        started = time.time()
        begun = time.perf_counter()
        cpu = time.process_time()
        writers = self._writers
        for name, writer in writers.items():
            if name in snapshot.weights:
                writer.actor.load(snapshot.weights[name])
            if writer.opponents:
                writer.opponents.update(snapshot)
            if (exploration := None if self._greedy else snapshot.explorations.get(name)) is not None:
                exploration = exploration.for_envs(self._places.repeat(writer.width // self._plan.envs))
            writer.begin(self._plan.length, exploration)
        # Threads take turns at the global streams, so those whose envs have shown no use for them do without.
        without = (
            self.shares_process and self._index and not (self.envs.uses_global_random or self._global_random.was_used())
        )
        with nullcontext() if without else self._global_random.swapped_in():
            self.envs.set_attributes(snapshot.attributes)
            taken, env_seconds, last_infos = self._play(preempted)
        if self._checks_resets:
            self._check_resets(taken)
        columns = {name: writer.finish(taken) for name, writer in writers.items()}
        live = self._in_each_env([writer.moving[: taken + 1] for writer in writers.values()])
        earned = [one.earned[:taken].reshape(taken, self._plan.envs, -1).mean(-1) for one in writers.values()]
        ends = next((one.ends[:taken] for one in writers.values() if one.ends is not None), None)
        games: list[Game] = []
        for opponents in (one.opponents for one in writers.values() if one.opponents):
            earned[0], games = opponents.finish()
        info = RolloutInfo(
            version=snapshot.version,
            env_steps=live[:-1].sum(0),
            agent_steps={name: int(np.count_nonzero(one.valid)) for name, one in columns.items()},
            episodes=self.episodes.add(live, earned, last_infos, ends),
            stream=self._stream,
            index=self._index,
            started=started,
            env_seconds=env_seconds,
            seconds=time.perf_counter() - begun,
            cpu_seconds=time.process_time() - cpu,
            games=games,
            env_fallback=self.envs.fallback,
            acting_fallback=next(filter(None, (one.actor.fallback for one in writers.values())), None),
            rows={name: one.rows for name, one in writers.items()},
        )
        self._index += 1
        return Rollout(columns, info)

    def _in_each_env(self, flags: list[np.ndarray]) -> np.ndarray:
        """Reduce each policy's flags `[..., B]` to `[..., envs]`: whether one holds for any of the env's agents."""
        return np.logical_or.reduce([one.reshape(*one.shape[:-1], self._plan.envs, -1).any(-1) for one in flags])

    def _play(self, preempted: Callable[[], bool] | None) -> tuple[int, float, LastInfos]:
        """Play a rollout. Return the steps taken, the seconds spent in the envs, and the ended episodes' infos."""
        length = self._plan.length
        self._env_seconds = 0.0
        last_infos: LastInfos = {}
        t = 0
        while t < length:
            self.stepped_at = time.perf_counter()
            reached = t
            if self._fused and not preempted:
                reached, seconds = self._fused.take(t, length, last_infos)
                self._env_seconds += seconds
            if reached == t:
                self._step(t)
            t = max(reached, t + 1)
            while self.envs.last_infos:
                env, info = self.envs.last_infos.popitem()
                last_infos[t - 1, env] = info
            is_full = any(writer.is_full for writer in self._writers.values())
            if self.cancelled or is_full or (preempted and 4 * t >= length and preempted()):
                break
        self.stepped_at = None
        return t, self._env_seconds, last_infos

    def _step(self, t: int) -> None:
        if self._masked:
            self._check_masks(t)
        actions = {name: writer.act(t) for name, writer in self._writers.items()}
        self.stepped_at = before = time.perf_counter()
        steps = self.envs.with_extras(self.envs.step(actions))
        self._env_seconds += time.perf_counter() - before
        for name, writer in self._writers.items():
            writer.record(t, steps[name])
            if writer.opponents:
                writer.opponents.record(writer.earned[t], writer.moving[t + 1])

    def _check_resets(self, taken: int) -> None:
        """Raise if a step that should be a reset paid a reward, which the probe's one episode may not have shown."""
        (writer,) = self._writers.values()
        if np.nan_to_num(writer.earned[:taken][~writer.moving[:taken]]).any():
            raise EnvFault(
                f"{self.envs.label} paid a reward on the step after an episode's end. If it resets then, pay 0. "
                "If it resets in the step that ends, set metadata['autoreset_mode'] to "
                "gymnasium.vector.AutoresetMode.SAME_STEP."
            )

    def _check_masks(self, t: int) -> None:
        """Raise if no agent in a live env has a legal action. While one has, the others are only waiting."""
        writers = self._writers.values()
        live = self._in_each_env([writer.moving[t] for writer in writers])
        if (live > self._in_each_env([writer.has_a_move(t) for writer in writers])).any():
            raise EnvFault(
                f"{self.envs.label}'s action mask, {self._plan.recipe.reading.mask}, allows no action, though the "
                "episode goes on. End the episode there, or allow an action that passes."
            )
