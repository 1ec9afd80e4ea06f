"""From a Minari dataset to rows, held to the env's spaces."""

import dataclasses
import importlib.util
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pronk.collection.datasets.dataset import Dataset
from pronk.envs import checks
from pronk.envs.actions import Actions
from pronk.envs.spaces import MASK_KEY, Part, Spaces, describe
from pronk.errors import PronkError, Refused, missing_extra
from pronk.rollout import Columns
from pronk.system.limits import memory_bytes

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

# Minari, h5py and Arrow raise these for damaged files.
FAULTS = (OSError, ValueError, KeyError, IndexError, TypeError, RuntimeError, AssertionError, AttributeError)


def require_minari(what: str) -> None:
    if not all(map(importlib.util.find_spec, ("minari", "h5py"))):
        raise missing_extra(what, "minari")


@dataclasses.dataclass(frozen=True)
class DatasetSource:
    """A Minari dataset that the config names, and the env that it must fit."""

    key: str  # the config key that names it
    name: str  # a folder or an id
    spaces: Spaces  # the env's
    env_label: str

    def check(self) -> None:
        """Read the whole dataset to check it, and keep none of it."""
        for _ in self._episodes(self._open()):
            pass

    def read(self) -> Dataset:
        stored = self._open()
        total = stored.total_steps + stored.total_episodes
        rows = None
        end = 0
        for episode in self._episodes(stored):
            rows = rows or episode.map(lambda x: np.empty((total if x.size else 0, *x.shape[1:]), x.dtype))
            place = slice(end, end := end + len(episode.valid))
            rows.map(lambda whole, part, place=place: np.copyto(whole[place], part), episode)
        assert rows
        return Dataset(rows)

    def _refusal(self, problem: str) -> Refused:
        return Refused(f"{self.key}={self.name} {problem}")

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (*FAULTS, PronkError) as error:
            raise self._refusal(f"is damaged: {what} cannot be read. {type(error).__name__}: {error}") from error

    def _open(self) -> "MinariDataset":
        require_minari(self.key)
        import minari
        from minari.storage import get_dataset_path

        folder = Path(self.name).expanduser()
        if not folder.exists() and not (folder := get_dataset_path(self.name)).exists():
            raise self._refusal(
                "is no folder, and no Minari dataset on this machine has that id. Make one with pronk record, or "
                "fetch one with minari download."
            )
        data = folder / "data" if (folder / "data").is_dir() else folder
        if not (data / "metadata.json").is_file():
            raise self._refusal(f"is not a Minari dataset's folder: {folder / 'data' / 'metadata.json'} is missing.")
        with self._reading("its metadata"):
            stored = minari.MinariDataset(data)
            is_empty = min(stored.total_steps, stored.total_episodes) < 1
        if is_empty:
            raise self._refusal("has no steps.")
        self._check_spaces(stored)
        row = sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in self.spaces.parts)
        if (needed := row * stored.total_steps) > memory_bytes():
            raise self._refusal(f"needs {needed / 2**30:,.1f} GiB of memory, which is more than a job may use here.")
        return stored

    def _check_spaces(self, stored: "MinariDataset") -> None:
        mask = self.spaces.mask or MASK_KEY
        theirs = describe(stored.observation_space, stored.action_space, f"{self.key}={self.name}", mask, False)
        recorded = f", and was recorded on {stored.env_spec.id}" if stored.env_spec else ""
        for what, own, other in zip(("observations", "actions"), _outline(self.spaces), _outline(theirs), strict=True):
            if own != other:
                raise self._refusal(
                    f"has the {what} {other}{recorded}. {self.env_label} has {own}. Set the env that it was recorded "
                    "on, with the same kwargs and wrappers."
                )

    def _episodes(self, stored: "MinariDataset") -> Iterator[Columns[np.ndarray]]:
        limits = checks.limits_of(stored.observation_space, self.spaces, strict=False)
        episodes = stored.iterate_episodes()
        steps = 0
        for index in range(stored.total_episodes):
            with self._reading(f"episode {index}"):
                rows = _rows_of(next(episodes), self.spaces, limits)
            if (steps := steps + len(rows.valid) - 1) > stored.total_steps:
                break
            yield rows
        if steps != stored.total_steps:
            raise self._refusal(f"is damaged: its episodes do not have the {stored.total_steps:,} steps that it lists.")


def _outline(spaces: Spaces) -> tuple[str, str]:
    """Describe in words all that a policy depends on, of the observations and of the actions."""

    def of_part(part: Part) -> str:
        return f"{part.name} {part.shape} " + (f"of {part.sizes} from {part.starts}" if part.sizes else part.dtype)

    def of_leaf(name: str, leaf: Actions) -> str:
        if leaf.discrete:
            return f"{name} {leaf.shape} of {leaf.sizes} from {leaf.starts}"
        low, high = (", ".join(f"{bound:.5g}" for bound in bounds) for bounds in (leaf.low, leaf.high))
        return f"{name} {leaf.shape} from ({low}) to ({high})"

    parts = [of_part(part) for part in sorted(spaces.parts, key=lambda part: part.name) if not part.apart]
    return ", ".join(parts), ", ".join(sorted(of_leaf(name, leaf) for name, leaf, _ in spaces.actions.places))


def _rows_of(episode: "EpisodeData", spaces: Spaces, limits: dict[str, checks.Limit]) -> Columns[np.ndarray]:
    """Return an episode as arrays `[N + 1, ...]`, which are empty for what a dataset does not store.

    An episode that just stops counts as truncated.
    """
    steps = len(episode.rewards)
    obs = {}
    for part in spaces.parts:
        given = _masks(episode, part) if part.apart else part.pick(episode.observations)
        obs[part.name] = checks.conformed(part, given, "It", (steps + 1,)).astype(part.dtype, order="C")
    for name, limit in limits.items():
        limit.check(name, obs[name][:, None], np.ones((steps + 1, 1), bool), "It")
    actions = spaces.actions.from_env(episode.actions)
    choices = actions[:, : len(spaces.actions.sizes)]
    if not np.isfinite(actions).all() or ((choices < 0) | (choices >= spaces.actions.sizes) | (choices % 1 > 0)).any():
        raise ValueError("It has an action that is not in its space.")

    # A recorded action was possible, so it must not be valued as an illegal one.
    if spaces.mask and len(choices) == steps:
        slots = spaces.actions.slots[0][np.arange(choices.shape[1]), choices.astype(int)]
        np.put_along_axis(obs[spaces.mask].reshape(steps + 1, -1)[:-1], slots, True, 1)

    def padded(what: str, values: Any, dtype: type, *shape: int) -> np.ndarray:
        if len(values) != steps:
            raise ValueError(f"It has {steps} rewards, and {len(values)} {what}.")
        return np.concatenate([np.reshape(values, (steps, *shape)).astype(dtype), np.zeros((1, *shape), dtype)])

    rewards = padded("rewards", episode.rewards, np.float32)
    if not np.isfinite(rewards).all():
        raise ValueError("It has a reward that is not finite.")
    place = np.arange(steps + 1)
    terminated = padded("terminations", episode.terminations, bool)
    nothing = np.zeros(0, np.float32)
    return Columns(
        obs=obs,
        starts=place == 0,
        actions=padded("actions", actions, np.int64 if spaces.actions.discrete else np.float32, actions.shape[1]),
        rewards=rewards,
        log_probs=nothing,
        terminated=terminated,
        truncated=padded("truncations", episode.truncations, bool) | ((place == steps - 1) & ~terminated),
        valid=place < steps,
        weight=nothing,
        state=nothing,
    )


def _masks(episode: "EpisodeData", part: Part) -> Any:
    """Return an episode's masks. Where its infos have none, every action counts as legal."""
    return (episode.infos or {}).get(MASK_KEY, np.ones((len(episode.rewards) + 1, *part.shape), bool))
