"""Put the scores of different envs on one scale, which no one run can stretch.

0 is a random policy's return, and 1 the env's reward threshold. The runs' quartiles stand in for what is not known.
"""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pronk.analysis.groups import RunGroup
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record, split
from pronk.analysis.statistics import is_score
from pronk.config.schema import Config
from pronk.errors import PronkError
from pronk.store.folder import Folder
from pronk.store.reopen import stored_config

NAMES_CODE = re.compile(r"^(env\.(factory|wrappers)|pipeline\.stages|policies\.load)\b|_target_$")


def store_random_levels(jobs: Sequence[Folder], configs: Sequence[Config]) -> None:
    """If a sweep has several envs, play each at random, and store the return in its first job's folder."""
    by_env = split([*map(Record.read, jobs)], lambda run: run.env)
    config_of = {one.env.label: one for one in configs[::-1]}
    for env, runs in by_env.items() if len(by_env) > 1 else ():
        from pronk.runs.preflight.random_play import random_return

        if env in config_of and not any("random_return" in run.manifest for run in runs):
            with contextlib.suppress(Exception):  # A broken env must not cost the other envs their report.
                runs[0].folder.update_manifest(random_return=random_return(config_of[env]))


def random_level(runs: Sequence[Record]) -> float | None:
    """Return a random policy's return on the env of these runs, as their sweep stored it, or else played now.

    A comparison runs none of the user's code, so only an env that needs none is played.
    """
    if stored := [run.manifest["random_return"] for run in runs if "random_return" in run.manifest]:
        return stored[0]
    if ":" in runs[0].env or any(value and NAMES_CODE.search(key) for key, value in runs[0].params.items()):
        return None
    from pronk.runs.preflight.random_play import random_return

    with contextlib.suppress(PronkError):  # The env's package may not be installed here.
        return random_return(stored_config(runs[0].folder))
    return None


def normalize(
    groups: Sequence[RunGroup], measure: Measure, random: Mapping[str, float], solved: Mapping[str, float | None]
) -> dict[str, dict[str, np.ndarray]]:
    """Return each group's normalised scores by env, where higher is better. The stand-ins stay as they are."""
    normalized: dict[str, dict[str, np.ndarray]] = {group.name: {} for group in groups}
    for env in dict.fromkeys(env for group in groups for env in group.scores):
        own = {group.name: group.scores[env] for group in groups if env in group.scores}
        every = np.concatenate(list(own.values()))
        levels = (random.get(env), solved[env]) if measure.is_return and measure.sign > 0 else (None, None)
        zero, span = _scale(every[is_score(every)], *levels)
        for name, scores in own.items():
            normalized[name][env] = np.where(is_score(scores), (scores - zero) / span, scores)
    return normalized


def _scale(scores: np.ndarray, random: float | None, solved: float | None) -> tuple[float, float]:
    """Return the score that counts as 0, and the span to 1. Quartiles round inwards, to leave out the luckiest run."""
    if random is not None and solved is not None and solved > random:
        return random, solved - random
    if not len(scores):
        return 0.0, 1.0
    low = float(np.quantile(scores, 0.25, method="higher"))
    high = float(np.quantile(scores, 0.75, method="lower"))
    zero = min(low, high) if random is None else random
    return zero, abs(high - zero) or abs(zero) or 1.0
