"""Play one episode at a time on the user's own env object, from a given seed, options and kwargs."""

import copy
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pronk.collection.global_random import GlobalRandom
from pronk.config.scenarios import Scenario
from pronk.config.schema import Config
from pronk.envs import checks
from pronk.envs.base import SUCCESS, Observations
from pronk.envs.info_sums import InfoSums
from pronk.envs.probe import Probed
from pronk.envs.recipe import Recipe
from pronk.errors import NotFinite, Refused, with_frames
from pronk.rollout import Columns
from pronk.runs.playing.controllers import Player
from pronk.runs.preflight.job import probe_env

log = logging.getLogger("pronk")


@dataclass
class Played:
    """One finished episode."""

    steps: Columns[np.ndarray]  # [N, ...], with N + 1 observations. `extras` has each summed key
    figures: dict[str, float]  # `return`, `length`, each `KEY_sum`, and the last step's `KEY_last` and `success`
    is_capped: bool  # whether it was cut short at eval.max_steps


class Options(dict[str, Any]):
    """The options for an env's `reset`, in a dict that notes which keys have not been read."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(copy.deepcopy(dict(given)))
        self.unread = set(given)
        self.is_copied = False  # Once the options are copied, nothing shows which keys are read.

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:  # It is also how `dict(options)` and `**options` begin.
        self.is_copied = True
        return super().__iter__()

    def items(self) -> Any:
        self.is_copied = True
        return super().items()

    def values(self) -> Any:
        self.is_copied = True
        return super().values()

    def copy(self) -> dict[str, Any]:
        return dict(self)


def probe_single(config: Config, command: str) -> Probed:
    if config.env.has_agents or config.env.vectorization in ("batched", "envpool"):
        raise Refused(f"{command} plays a single Gymnasium env, and {config.env.label} has several agents or copies.")
    return probe_env(config, dataclasses.replace(config.env, vectorization="python", schedule={}))


class EpisodeRunner:
    """Plays single episodes. It keeps one env open, and opens another when the kwargs change."""

    def __init__(self, config: Config, probed: Probed) -> None:
        self._config = config
        self._recipe = probed.recipe
        (self.spaces,) = probed.spaces.values()
        with GlobalRandom(0).swapped_in(), self._recipe.copies(1) as (env,):
            self._own_spaces = env.observation_space, env.action_space
        self._stack = ExitStack()
        self._env: Any = None
        self._kwargs: str | None = None
        self._read: set[str] = set()
        self._unread: set[str] = set()
        self._copied: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def _open(self, scenario: Scenario) -> Any:
        """Return an env for a scenario. An env may keep an option, so other option names need a new env too."""
        if self._kwargs != (kwargs := repr((scenario.kwargs, sorted(scenario.options)))):
            self._stack.close()
            try:
                (self._env,) = self._stack.enter_context(self._recipe_with(scenario.kwargs).copies(1))
            except TypeError as error:
                problem = f"{self._config.env.label} cannot be made with {scenario.kwargs}: {error}"
                raise Refused(with_frames(problem, error)) from error
            spaces = self._env.observation_space, self._env.action_space
            if scenario.kwargs and spaces != self._own_spaces:
                raise Refused(f"With {scenario.kwargs}, {self._config.env.label} has other spaces than the policy's.")
            self._kwargs = kwargs
        return self._env

    def _recipe_with(self, kwargs: dict[str, Any]) -> Recipe:
        reading = self._recipe.reading
        reading = dataclasses.replace(reading, settings=reading.settings.with_kwargs(kwargs))
        return dataclasses.replace(self._recipe, reading=reading)

    def play(self, player: Player, scenario: Scenario, seed: int) -> Played:
        with GlobalRandom(seed).swapped_in():
            env = self._open(scenario)
        with GlobalRandom(seed).swapped_in():
            options = Options(scenario.options)
            obs, info = env.reset(seed=seed, options=options or None)
            self._read |= scenario.options.keys() - options.unread
            self._unread |= set() if options.is_copied else options.unread
            self._copied |= options.unread if options.is_copied else set()
            player.reset(seed)
            return self._steps(env, player, obs, info)

    def check_options(self) -> None:
        """Refuse an option that no `reset` has read, since its scenarios were then not what they claim."""
        if unsure := sorted(self._copied - self._read):
            log.warning(
                "reset copies its options, so nothing shows that it uses %s. Check the names.", ", ".join(unsure)
            )
        for key in sorted(self._unread - self._read):
            raise Refused(
                f"The scenarios give {key}, but {self._config.env.label} neither reads it from reset's options nor "
                f"names it in its constructor. Mend the name or remove it. For a kwarg, write kwargs.{key}."
            )

    def _steps(self, env: Any, player: Player, obs: Any, info: Mapping[str, Any]) -> Played:
        settings = self._recipe.settings
        source = self._recipe.reading.mask
        read_mask = source.reader(env) if source.apart else None
        space = self.spaces.actions
        seen = Observations(self.spaces, 1, settings.label)
        sums = InfoSums(settings, 1)
        observed = []
        taken: list[tuple[np.ndarray, float]] = []
        totals = [np.zeros(len(sums.keys))]
        terminated = truncated = False
        while True:
            seen.write(0, obs)
            seen.write_mask(0, read_mask and read_mask(info, None))
            observed.append({name: array[0].copy() for name, array in seen.arrays.items()})
            if terminated or truncated or len(taken) == self._config.eval.max_steps:
                break
            action = player.act(obs, observed[-1][self.spaces.mask].ravel() if self.spaces.mask else None)
            obs, reward, terminated, truncated, info = env.step(space.each(space.to_env(action))[0])
            player.reward = checks.as_number(reward, "reward", settings.label)
            taken.append((action[0], player.reward))
            sums.add(0, info)
            for key in (key for at, key in enumerate(sums.kept) if not math.isfinite(sums.latest[at, 0, 0])):
                raise NotFinite(f"{settings.label} gave a value of info ({key}) that is not finite.")
            totals.append(np.nan_to_num(sums.totals[:, 0, 0], posinf=np.inf, neginf=-np.inf))
        actions, rewards = map(np.array, zip(*taken, strict=True))
        if not math.isfinite(rewards.sum()):
            raise NotFinite(f"{settings.label} gave a reward that is not finite.")
        figures = {"return": float(rewards.sum()), "length": len(rewards)}
        figures |= {f"{key}_sum": float(one) for key, one in zip(sums.keys, sums.totals[:, 0, 0], strict=True)}
        for key in (key for key in (*settings.info, SUCCESS) if info.get(key) is not None):
            name = "success" if key == SUCCESS else f"{key}_last"
            figures[name] = checks.as_number(info[key], f"info ({key})", settings.label)
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        steps = Columns(
            obs={name: np.stack([one[name] for one in observed]) for name in seen.arrays},
            starts=np.arange(len(observed)) == 0,
            actions=actions,
            rewards=rewards,
            log_probs=0 * rewards,
            terminated=is_last & bool(terminated),
            truncated=is_last & (bool(truncated) or not terminated),
            valid=np.ones_like(is_last),
            weight=np.ones_like(rewards),
            state=np.zeros((1, 0)),
            extras=dict(zip(sums.keys, np.diff(totals, axis=0).T, strict=True)),
        )
        return Played(steps, figures, not (terminated or truncated))
