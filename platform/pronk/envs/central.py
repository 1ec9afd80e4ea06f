"""What a central critic sees besides its agent's observation: the env's `state()`, or else all agents' observations."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from pronk.envs import checks
from pronk.envs.spaces import CENTRAL, Part, Spaces, observation_parts
from pronk.errors import EnvFault, Refused

Source = Literal["observations"] | spaces.Space  # A space is that of `state()`.


def find_source(env: Any, label: str) -> Source:
    """Return the space of a reset env's `state()`, or "observations" if the env has no state."""
    try:
        # A wrapper's `state()` may hide an env whose `state` is plain data.
        is_data = not callable(getattr(getattr(env, "unwrapped", env), "state", print))
        state = None if is_data or not hasattr(env, "state") else env.state()
    except (NotImplementedError, AttributeError) as error:
        # PettingZoo reads `metadata` to say that there is no state.
        if getattr(error, "name", "metadata") != "metadata":
            raise
        state = None
    if state is None:
        return "observations"
    if isinstance(space := getattr(env, "state_space", None), spaces.Space):
        return space
    if np.asarray(state).dtype.kind not in "biuf":
        raise Refused(f"model.central_critic cannot read {label}'s state(), a {type(state).__name__}. Set state_space.")
    return spaces.Box(-np.inf, np.inf, np.shape(state))


class StateView:
    """A central critic's view of the env's `state()`."""

    def __init__(self, space: spaces.Space, count: int, label: str) -> None:
        self._own = observation_parts(space, f"{label}'s state", None)
        self.parts = tuple(dataclasses.replace(one, path=(CENTRAL, "state", *one.path)) for one in self._own)
        self._label = f"{label}'s state()"
        self._last: list[dict[str, np.ndarray]] = [{} for _ in range(count)]

    def look(self, index: int, env: Any, observe: Callable[[Any], Any]) -> dict[str, np.ndarray]:
        """Return the state's parts. An env that has no state once its agents have left keeps its last one."""
        with suppress(*([] if env.agents else [ValueError, LookupError, EnvFault])):
            state = env.state()
            pairs = zip(self.parts, self._own, strict=True)
            self._last[index] = {one.name: checks.conformed(one, own.pick(state), self._label) for one, own in pairs}
        return self._last[index]


class ObservationsView:
    """A central critic's view of all the agents' observations. An absent agent's are zeros.

    Vectors and choices lie end to end in one part, and each image has a part of its own.
    """

    def __init__(self, agents: dict[Any, Spaces], label: str) -> None:
        self._label = label
        self._places: dict[Any, list[tuple[Part, str, Any]]] = {agent: [] for agent in agents}
        images = []
        end = 0
        for number, (agent, own) in enumerate(agents.items()):
            for part in (part for part in own.inputs if not part.apart):
                if len(part.shape) > 1 and part.kind == "vector":
                    images.append(dataclasses.replace(part, path=(CENTRAL, "agents", number, *part.path)))
                    self._places[agent].append((part, images[-1].name, ...))
                else:
                    place = slice(end, end := end + math.prod(part.encoded_shape))
                    self._places[agent].append((part, f"{CENTRAL}.observations", place))
        self.parts = (*[Part((CENTRAL, "observations"), "vector", (end,), "float32")] * bool(end), *images)

    def look(self, index: int, env: Any, observe: Callable[[Any], Any]) -> dict[str, np.ndarray]:
        seen = {part.name: np.zeros(part.shape, part.dtype) for part in self.parts}
        for agent, places in self._places.items():
            for part, name, place in places if (observation := observe(agent)) is not None else ():
                value = checks.conformed(part, checks.picked(part, observation, self._label), self._label)
                if part.kind == "choice":
                    value = value.ravel()[part.one_hot[0]] == part.one_hot[1]
                seen[name][place] = value if place is ... else value.ravel()
        return seen
