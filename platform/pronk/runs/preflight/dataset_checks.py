"""What a job learns from besides its envs' own rollouts, checked before it starts: datasets, and other goals."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from pronk.collection.datasets.minari_reader import DatasetSource
from pronk.config.schema import Config
from pronk.envs.adapters.goals import ACHIEVED, DESIRED, METHOD, Goals, differs
from pronk.envs.base import set_attributes
from pronk.envs.probe import Probed
from pronk.errors import Refused, with_frames
from pronk.runs.preflight.frame_stacks import play_at_random

STEPS = 200


def find_datasets(config: Config, env: Probed) -> dict[str, DatasetSource]:
    """Return the job's datasets, by the config key that names each."""
    names = {"collection.dataset": config.collection.dataset, "pipeline.demonstrations": config.pipeline.demonstrations}
    spaces = next(iter(env.spaces.values()))
    return {key: DatasetSource(key, name, spaces, config.env.label) for key, name in names.items() if name}


@contextmanager
def open_goals(env: Probed) -> Iterator[Goals]:
    (spaces,) = env.spaces.values()
    with env.recipe.copies(1) as (copy,):
        settings = env.recipe.settings
        goals = Goals(copy, spaces, settings.label, functools.partial(set_attributes, [copy]))
        goals.follow(settings.attributes_at(0))
        yield goals


def check_goals(config: Config, env: Probed) -> None:
    """Refuse hindsight replay unless the rewards computed from the goals are those that the env pays."""
    label = config.env.label
    with open_goals(env):  # Opening the goals raises their refusals before any step is played.
        pass
    (played,) = play_at_random(config, env, STEPS).values()
    paid = played.rewards[played.valid]
    with open_goals(env) as goals:
        try:
            again = goals.one_by_one(played.obs[ACHIEVED][1:][played.valid], played.obs[DESIRED][1:][played.valid])
        except Exception as error:  # The env's own error may be of any kind.
            problem = f"pipeline.hindsight calls {label}'s {METHOD} with two goals and an empty info: {error!r}."
            raise Refused(with_frames(problem, error)) from error
    if (wrong := differs(again, paid)).any():
        raise Refused(
            f"pipeline.hindsight needs {label}'s rewards to be those of its {METHOD}. A step paid {paid[wrong][0]:g}, "
            f"where that gives {again[wrong][0]:g}. Put all that the reward depends on in {ACHIEVED}."
        )
