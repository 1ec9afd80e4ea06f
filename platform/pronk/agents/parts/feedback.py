"""The last action and reward as inputs of a network with memory, as R2D2 has them (Kapturowski et al. 2019).

They are parts of the observation that pronk adds itself, and are zeros on an episode's first step. The functions here
take NumPy's arrays and torch's tensors alike.
"""

from typing import Any

import numpy as np

from pronk.config.sections import ModelSettings
from pronk.envs.actions import Actions
from pronk.envs.spaces import Part, Spaces
from pronk.errors import Refused

CHOICES = "previous.choices"
NUMBERS = "previous.numbers"
REWARD = "previous.reward"


def with_feedback(spaces: Spaces, model: ModelSettings) -> Spaces:
    """Add the parts that `model.last_action` and `model.last_reward` ask for."""
    wants_action, wants_reward = (
        model.memory == "auto" if asked is None else asked for asked in (model.last_action, model.last_reward)
    )
    sizes = spaces.actions.sizes
    numbers = len(spaces.actions.low)
    added = []
    if wants_action and sizes:  # A choice is stored as one more than it was, so that 0 is none.
        added.append(Part(("previous", "choices"), "choice", (len(sizes),), "int64", sizes, (1,) * len(sizes)))
    if wants_action and numbers:
        added.append(Part(("previous", "numbers"), "vector", (numbers,), "float32"))
    if wants_reward:
        added.append(Part(("previous", "reward"), "vector", (1,), "float32"))
    for name in {part.name for part in added} & {part.name for part in spaces.parts}:
        key = "last_reward" if name == REWARD else "last_action"
        raise Refused(f"The observation has {name}, which pronk would add itself. Set model.{key}=false.")
    return spaces.with_fed_back(added)


def feedback_keys(spaces: Spaces) -> dict[str, Any]:
    """Return the values of `model.last_action` and `model.last_reward` that give those spaces."""
    names = {part.name for part in spaces.fed_back}
    return {"last_action": bool(names - {REWARD}), "last_reward": REWARD in names}


def offsets(space: Actions) -> np.ndarray:
    """Return what is added to an action `[K]` to keep it as the last one."""
    return np.array([1] * len(space.sizes) + [0] * len(space.low), np.float32)


def action_parts(space: Actions, kept: Any) -> dict[str, Any]:
    """Split last actions `[B, K]`, with their offsets, into the observation's parts."""
    choices = len(space.sizes)
    parts = {CHOICES: kept[:, :choices], NUMBERS: kept[:, choices:]}
    return {name: part for name, part in parts.items() if part.shape[1]}
