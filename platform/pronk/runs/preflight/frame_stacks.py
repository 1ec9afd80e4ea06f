"""Which parts of an env's observations are stacks of its last few frames, found by playing it for a moment."""

from contextlib import closing

import numpy as np

from pronk.agents.blueprint import Blueprint, Head
from pronk.agents.exploration.strategies import Uniform
from pronk.collection.runner import Runner, RunnerPlan
from pronk.config.schema import Config
from pronk.data.replay.frames import moved_on
from pronk.envs.probe import Probed
from pronk.errors import carrying_frames
from pronk.rollout import Columns, Snapshot

STEPS = 32


def find_stacks(config: Config, env: Probed) -> dict[str, dict[str, int]]:
    """Return, by policy, the axis of each part that is a stack of frames. Only a job with replay looks for them."""
    parts = {name: [part.name for part in one.inputs if len(part.shape) > 1] for name, one in env.spaces.items()}
    if not config.pipeline.replays or not any(parts.values()):
        return {name: {} for name in parts}
    return {
        name: {part: axis for part in parts[name] for axis in (-1, 0) if _is_stack(columns, part, axis)}
        for name, columns in play_at_random(config, env, STEPS).items()
    }


def play_at_random(config: Config, env: Probed, steps: int) -> dict[str, Columns[np.ndarray]]:
    heads = {"action": Head(acts=True)}
    idle = {
        name: Blueprint(one, "mlp", (), "relu", True, "none", 1, 0.0, False, heads) for name, one in env.spaces.items()
    }
    plan = RunnerPlan(env.recipe, idle, 1, steps, compiled=False, attributes=config.env.attributes_at(0))
    with carrying_frames(), closing(Runner(plan, config.seed)) as runner:
        return runner.rollout(Snapshot(0, {}, dict.fromkeys(idle, Uniform()))).columns


def _is_stack(columns: Columns[np.ndarray], part: str, axis: int) -> bool:
    stacks = np.moveaxis(columns.obs[part], 2 if axis == 0 else -1, 2)
    changes = (stacks[1:] != stacks[:-1])[columns.valid].any()
    return bool(stacks.shape[2] > 1 and changes and moved_on(stacks)[columns.valid].all())
