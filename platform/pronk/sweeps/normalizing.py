"""Put the scores of different envs on one scale: 0 for a random policy, and 1 for the best run."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np

from pronk.config.schema import Config
from pronk.errors import PronkError
from pronk.store.folder import Folder
from pronk.store.reopen import stored_config
from pronk.sweeps.groups import Group, split
from pronk.sweeps.measure import Measure
from pronk.sweeps.records import Record

NAMES_CODE = re.compile(r"^(env\.(factory|wrappers)|pipeline\.stages|policies\.load)\b|_target_$")


def store_random_levels(jobs: Sequence[Folder], configs: Sequence[Config]) -> None:
    """If a sweep has several envs, play each at random, and note the return in its first job's folder."""
    from pronk.runs.trial import random_return

    by_env, config_of = (
        split([*map(Record.read, jobs)], lambda run: run.env),
        {one.env.label: one for one in configs[::-1]},
    )
    for env, runs in by_env.items() if len(by_env) > 1 else ():
        if env in config_of and not any("random_return" in run.manifest for run in runs):
            with contextlib.suppress(Exception):  # an env that has failed its jobs costs no other its report
                runs[0].folder.update_manifest(random_return=random_return(config_of[env]))


def random_level(runs: Sequence[Record]) -> float | None:
    """A random policy's return on the env of these runs, as their sweep stored it, or else played now.

    A comparison runs none of the user's code, so only an env that needs none is played.
    """
    if stored := [run.manifest["random_return"] for run in runs if "random_return" in run.manifest]:
        return stored[0]
    if ":" in runs[0].env or any(value and NAMES_CODE.search(key) for key, value in runs[0].params.items()):
        return None
    from pronk.runs.trial import random_return

    with contextlib.suppress(PronkError):  # its package may not be installed here
        return random_return(stored_config(runs[0].folder))
    return None


def normalize(groups: Sequence[Group], measure: Measure, random: dict[str, float]) -> dict[str, dict[str, np.ndarray]]:
    """Each group's scores by env, where higher is better. With no random level, 0 is the worst run."""
    normalized: dict[str, dict[str, np.ndarray]] = {group.name: {} for group in groups}
    for env in dict.fromkeys(env for group in groups for env in group.scores):
        signed = {group.name: group.signed(measure)[env] for group in groups if env in group.scores}
        every = np.concatenate(list(signed.values()))
        finite = every[np.isfinite(every)] if np.isfinite(every).any() else np.zeros(1)
        zero = measure.sign * random[env] if measure.is_return and env in random else finite.min()
        if np.isinf(every).any():  # never reaching the target must stay below the slowest run that did
            zero -= abs(zero)
        span = finite.max() - zero if finite.max() > zero else zero - finite.min() or 1.0
        for name, scores in signed.items():
            normalized[name][env] = np.nan_to_num((scores - zero) / span, posinf=1, neginf=0)
    return normalized
