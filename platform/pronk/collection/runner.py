"""The one class that steps envs. It runs inline, on a thread or in a Ray actor, and evaluates too."""

import functools
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pronk.collection.global_random import GlobalRandom
from pronk.collection.opponents import Opponents
from pronk.collection.recorder import Recorder, TurnRecorder, make_actor, make_opponent
from pronk.envs.autoreset import is_trusted
from pronk.envs.episodes import EpisodeCounter, LastInfos
from pronk.envs.recipe import Recipe
from pronk.errors import EnvFault
from pronk.networks.blueprint import Blueprint
from pronk.rollout import Game, Rollout, RolloutInfo, Snapshot
from pronk.seeds import derive


@dataclass(frozen=True)
class RunnerPlan:
    recipe: Recipe
    blueprints: dict[str, Blueprint]
    envs: int
    length: int
    device: str = "cpu"
    compiled: bool = True  # whether an MLP on the CPU acts through the kernels
    first_index: int = 0  # the `env_index` of worker 0's first env
    job_envs: int = 1  # how many the whole job trains on
    attributes: dict[str, float] = field(default_factory=dict)  # set on the envs before their first reset
    league: tuple[bool, ...] = ()  # for each agent, whether `policies.league` names it
    first_episodes: bool = False  # whether only each env's first episode is read, as in an evaluation
    hands_over_tensors: bool = False  # whether a batched env's observations may stay on its device in the rollout


class Runner:
    def __init__(self, plan: RunnerPlan, seed: int, worker: int = 0, greedy: bool = False) -> None:
        self._plan = plan
        self._greedy = greedy
        self.cancelled = False  # set from any thread to end the current rollout at its next step
        self.stepped_at: float | None = None  # `perf_counter` at the last env step, while in a rollout
        self.shares_process = False  # whether other runners step on other threads meanwhile
        self._global_random = GlobalRandom(derive(seed, "constructors"), plan.recipe.settings.batched)
        first_index = plan.first_index + worker * plan.envs
        self._places = np.minimum((first_index + np.arange(plan.envs)) / max(1, plan.job_envs - 1), 1)
        with ExitStack() as stack:
            with self._global_random.swapped_in():
                self.envs = stack.enter_context(plan.recipe.open(plan.envs, first_index))
            self.envs.set_attributes(plan.attributes)
            self._recorders = {name: self._make_recorder(name, one) for name, one in plan.blueprints.items()}
            self._masked = any(blueprint.spaces.mask for blueprint in plan.blueprints.values())
            self._doubts_resets = plan.recipe.native and plan.recipe.next_step and not is_trusted(self.envs.copies[0])
            self.restart(seed)
            self.close = stack.pop_all().close

    def _make_recorder(self, name: str, blueprint: Blueprint) -> Recorder:
        plan = self._plan
        envs: Any = self.envs
        if plan.recipe.settings.batched:
            from pronk.collection.batched import BatchedRecorder, EveryStepRecorder

            if plan.first_episodes:
                return BatchedRecorder(blueprint, make_actor(blueprint, plan.device, plan.compiled), envs)
            envs.keeps_device = envs.device.type != "cpu"
            actor = make_actor(blueprint, str(envs.device) if envs.keeps_device else plan.device, plan.compiled)
            return EveryStepRecorder(blueprint, actor, envs, plan.hands_over_tensors)
        kind = TurnRecorder if envs.turn_based else Recorder
        return kind(blueprint, make_actor(blueprint, plan.device, plan.compiled), envs.limits[name], envs.label)

    def restart(self, seed: int) -> None:
        """Begin new episodes, with new random streams."""
        self._stream = seed
        self._index = 0
        self._rng = None if self._greedy else np.random.default_rng(derive(seed, "actions"))
        self._global_random = GlobalRandom(derive(seed, "global"), self._plan.recipe.settings.batched)
        with self._global_random.swapped_in():
            first = self.envs.reset(derive(seed, "envs"))
        for name, recorder in self._recorders.items():
            recorder.restart(first[name])
            if self._plan.league:
                make = functools.partial(make_opponent, recorder.blueprint, self._plan.device, self._plan.compiled)
                recorder.opponents = Opponents(self._plan.league, self._plan.envs, make, derive(seed, "league"))
        self.episodes = EpisodeCounter(self._plan.envs, list(self._recorders))

    def rollout(self, snapshot: Snapshot, preempted: Callable[[], bool] | None = None) -> Rollout:
        """The next rollout. `snapshot` needs only the policies whose weights have changed.

        Once a quarter of the steps are taken, it ends early if `preempted` says so.
        """
        started = time.time()
        begun = time.perf_counter()
        cpu = time.process_time()
        recorders = self._recorders
        for name, recorder in recorders.items():
            if name in snapshot.weights:
                recorder.actor.load(snapshot.weights[name])
            if recorder.opponents:
                recorder.opponents.update(snapshot)
            if (exploration := snapshot.explorations.get(name)) is not None:
                exploration = exploration.for_envs(self._places.repeat(recorder.width // self._plan.envs))
            recorder.begin(self._plan.length, self._rng, exploration)
        # Threads take turns at the global streams, so those whose envs have shown no use for them do without.
        without = (
            self.shares_process and self._index and not (self.envs.uses_global_random or self._global_random.was_used())
        )
        with nullcontext() if without else self._global_random.swapped_in():
            self.envs.set_attributes(snapshot.attributes)
            taken, env_seconds, last_infos = self._play(preempted)
        if self._doubts_resets:
            self._check_resets(taken)
        columns = {name: recorder.finish(taken) for name, recorder in recorders.items()}
        live = self._in_each_env([recorder.moving[: taken + 1] for recorder in recorders.values()])
        earned = [one.earned[:taken].reshape(taken, self._plan.envs, -1).mean(-1) for one in recorders.values()]
        ends = next((one.ends[:taken] for one in recorders.values() if one.ends is not None), None)
        games: list[Game] = []
        for opponents in (one.opponents for one in recorders.values() if one.opponents):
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
        )
        self._index += 1
        return Rollout(columns, info)

    def _in_each_env(self, flags: list[np.ndarray]) -> np.ndarray:
        """From `[..., B]` for each policy to `[..., envs]`: whether it holds for any of the env's agents."""
        return np.logical_or.reduce([one.reshape(*one.shape[:-1], self._plan.envs, -1).any(-1) for one in flags])

    def _play(self, preempted: Callable[[], bool] | None) -> tuple[int, float, LastInfos]:
        """Returns the steps taken, the seconds spent in the envs, and the infos of the episodes that ended."""
        envs = self.envs
        recorders = self._recorders
        length = self._plan.length
        env_seconds = 0.0
        last_infos: LastInfos = {}
        for t in range(length):
            if self._masked:
                self._check_masks(t)
            actions = {name: recorder.act(t) for name, recorder in recorders.items()}
            self.stepped_at = before = time.perf_counter()
            steps = envs.step(actions)
            env_seconds += time.perf_counter() - before
            for name, recorder in recorders.items():
                recorder.record(t, steps[name])
                if recorder.opponents:
                    recorder.opponents.record(recorder.earned[t], recorder.moving[t + 1])
            while envs.last_infos:
                env, info = envs.last_infos.popitem()
                last_infos[t, env] = info
            if self.cancelled or recorder.is_full or (preempted and 4 * (t + 1) >= length and preempted()):
                break
        self.stepped_at = None
        return t + 1, env_seconds, last_infos

    def _check_resets(self, taken: int) -> None:
        """The probe may not have seen an episode's end, or only one after which nothing was paid."""
        (recorder,) = self._recorders.values()
        if np.nan_to_num(recorder.earned[:taken][~recorder.moving[:taken]]).any():
            raise EnvFault(
                f"{self.envs.label} paid a reward on the step after an episode's end. If it resets then, pay 0. "
                "If it resets in the step that ends, set metadata['autoreset_mode'] to "
                "gymnasium.vector.AutoresetMode.SAME_STEP."
            )

    def _check_masks(self, t: int) -> None:
        """An agent with no legal action is waiting, so long as another in its env has one."""
        recorders = self._recorders.values()
        live = self._in_each_env([recorder.moving[t] for recorder in recorders])
        if (live > self._in_each_env([recorder.has_a_move(t) for recorder in recorders])).any():
            raise EnvFault(
                f"{self.envs.label}'s action mask, {self._plan.recipe.reading.mask}, allows no action, though the "
                "episode goes on. End the episode there, or allow an action that passes."
            )
