"""Play whole episodes, and write them as a Minari dataset."""

import dataclasses
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pronk.collection.evaluation import LENGTH, Evaluator
from pronk.collection.runner import Runner
from pronk.envs.recipe import Recipe
from pronk.envs.spaces import MASK_KEY, Spaces
from pronk.errors import Refused, carrying_frames
from pronk.rollout import Columns, Snapshot
from pronk.store.files import writing
from pronk.system.seeds import derive
from pronk.text.redaction import redacted

GROUP_BYTES = 2**20  # bytes that are written at a time
ARRAY_BYTES = 2**13  # the most that HDF5 takes for an array besides its numbers
MAX_GROWTH = 4  # An array grows by at most this factor as it gets its space's dtype and is padded to whole chunks.


def check_destination(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise Refused(f"--out {out} exists already. Name a new folder.")


def write_dataset(
    out: Path, recipe: Recipe, spaces: Spaces, players: Sequence[Iterable[Columns[np.ndarray]]]
) -> list[list[float]]:
    """Write each player's episodes, and return their returns. The folder appears only once it is whole."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    names = [*(part.name for part in spaces.parts), *(name for name, _, _ in spaces.actions.places)]
    for name in (name for name in names if "/" in name):
        raise Refused(f"Minari cannot store the key {name}, which has a slash in it. Rename it in the env.")
    with carrying_frames(), recipe.copies(1) as (env,):
        single = "single_" * recipe.native
        observed = getattr(env, f"{single}observation_space")
        acted = getattr(env, f"{single}action_space")
    returns: list[list[float]] = [[] for _ in players]

    def played() -> Iterator[Columns[np.ndarray]]:
        for index, episodes in enumerate(players):
            for episode in episodes:
                returns[index].append(float(episode.rewards.sum(dtype=float)))
                yield episode

    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # Minari needs an absolute path.
        scratch = tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.resolve().parent)
    with scratch, writing(out), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "env_spec is not serializable")
        whole = Path(scratch.name, "dataset")
        whole.mkdir()
        _require_room(whole, GROUP_BYTES // 16)
        storage = MinariStorage.new(whole / "data", observed, acted, _spec_of(recipe), jpeg_encoding=False)
        name = re.sub(r"[^-\w]", "_", out.resolve().name)
        named = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        storage.update_metadata({"dataset_id": named, "minari_version": minari.__version__})
        for group, size in _groups(played(), len(names)):
            _require_room(whole / "data", size)
            storage.update_episodes([EpisodeBuffer(**_as_stored(one, spaces, observed)) for one in group])
        if out.exists():  # It is empty, and Windows would not replace it.
            out.rmdir()
        whole.replace(out)
    return returns


def _groups(episodes: Iterator[Columns[np.ndarray]], parts: int) -> Iterator[tuple[list[Columns[np.ndarray]], int]]:
    """Yield a few episodes at a time, with a bound on the bytes that they take in the file."""
    group = []
    size = 0
    for episode in episodes:
        group.append(episode)
        arrays = (*episode.obs.values(), episode.actions, episode.rewards)
        size += MAX_GROWTH * sum(array.nbytes for array in arrays) + ARRAY_BYTES * (parts + 4)
        if size >= GROUP_BYTES:
            yield group, size
            group = []
            size = 0
    if group:
        yield group, size


def _require_room(folder: Path, size: int) -> None:
    """Raise unless a file there can grow by so many bytes, since HDF5 crashes the process when a write fails."""
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.seek(sum(file.stat().st_size for file in folder.iterdir()))
        trial.write(bytes(size))
        trial.flush()


def _spec_of(recipe: Recipe) -> EnvSpec | None:
    """Return the env's spec, or None unless the spec alone makes the env and gives no secret away."""
    spec = recipe.source
    if not isinstance(spec, EnvSpec) or not isinstance(spec.entry_point, str) or recipe.wrappers:
        return None
    kwargs = spec.kwargs | recipe.settings.kwargs
    limit = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    plain = dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=limit, vector_entry_point=None)
    return plain if repr(redacted(kwargs)) == repr(kwargs) else None


def played_by(evaluator: Evaluator, snapshot: Snapshot, count: int, player: int) -> Iterator[Columns[np.ndarray]]:
    """Yield episodes, played in waves as in an evaluation. Arrays are `[N, ...]`, and observations `[N + 1, ...]`."""
    settings = evaluator.settings
    for played in range(0, count, evaluator.plan.envs):
        plan = dataclasses.replace(evaluator.plan, envs=min(evaluator.plan.envs, count - played), length=LENGTH)
        seed = derive(evaluator.seed, "record", player, played)
        pieces: list[list[Columns[np.ndarray]]] = [[] for _ in range(plan.envs)]
        playing = set(range(plan.envs))
        greedy = settings.greedy and not snapshot.explorations
        with carrying_frames(), closing(Runner(plan, seed, greedy=greedy)) as runner:
            for _ in range(0, settings.max_steps, LENGTH):
                rollout = runner.rollout(snapshot)
                (columns,) = rollout.columns.values()
                for env in playing:
                    pieces[env].append(columns.map(lambda x, env=env: x[:, env].copy()))
                if not (playing := playing - set(rollout.info.episodes.envs.tolist())):
                    break
        yield from (_joined(own, settings.max_steps) for own in pieces)


def _joined(pieces: list[Columns[np.ndarray]], most: int) -> Columns[np.ndarray]:
    """Return the first episode in an env's rollouts, cut short at `most` steps."""
    whole = pieces[0].map(lambda *each: np.concatenate([*(x[:LENGTH] for x in each), each[-1][LENGTH:]]), *pieces[1:])
    steps = min(most, int(np.logical_and.accumulate(whole.valid).sum()))
    if not steps:
        raise Refused("An episode was cut off after one step, with no last observation. Give info['final_obs'].")
    episode = whole.map(lambda x: x[: steps + (len(x) > len(whole.valid))])
    episode.truncated[-1] |= ~episode.terminated[-1]
    return episode


def _as_stored(episode: Columns[np.ndarray], spaces: Spaces, observed: gym.Space) -> dict[str, Any]:
    parts = {part.path: episode.obs[part.name] for part in spaces.parts if not part.apart}

    def nested(space: gym.Space, *path: str | int) -> Any:
        if isinstance(space, gym.spaces.Dict):
            return {key: nested(child, *path, key) for key, child in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(nested(child, *path, index) for index, child in enumerate(space))
        return parts[path].astype(space.dtype)

    return {
        "observations": nested(observed),
        "actions": spaces.actions.to_env(episode.actions),
        "rewards": episode.rewards.astype(float),
        "terminations": episode.terminated,
        "truncations": episode.truncated,
        "infos": {MASK_KEY: episode.obs[MASK_KEY]} if spaces.parts[-1].apart else {},
    }
