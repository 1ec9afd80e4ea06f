"""What can play an episode of a single env: a hand-written controller, or a trained policy."""

import copy
import inspect
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from pronk.agents.exploration.strategies import Uniform
from pronk.agents.saved import SavedPolicy
from pronk.envs.actions import Actions
from pronk.envs.spaces import Spaces
from pronk.errors import PronkError, Refused, with_frames

log = logging.getLogger("pronk")


class Player:
    """Whatever chooses the actions of one episode at a time."""

    reward = 0.0  # of the last step

    def reset(self, seed: int) -> None:
        """Begin an episode."""

    def act(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        """Return the action as a rollout stores it, `[1, K]`. `mask` is the env's, with its options end to end."""
        raise NotImplementedError


class PolicyPlayer(Player):
    def __init__(self, policy: SavedPolicy, greedy: bool) -> None:
        self._policy = policy
        self._greedy = greedy
        self._actions = policy.blueprint.spaces.actions

    def reset(self, seed: int) -> None:
        self._policy.reset(seed)

    def act(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        return self._actions.from_env(_as_batch(self._actions, self._policy.act(obs, self._greedy, mask, self.reward)))


class RandomPlayer(Player):
    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def act(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        actions = self._spaces.actions
        legal = None
        if actions.sizes:
            slots, padding = actions.slots
            legal = (~padding if mask is None else mask[slots] & ~padding)[None]
        return Uniform().act(np.zeros((1, *actions.head_shape)), legal, self._rng)[0]


class Controller(Player):
    """A function of the observation, or an object with `act` and perhaps `reset`. A class is called for its object."""

    def __init__(self, given: Any, name: str, actions: Actions) -> None:
        try:
            given = given() if inspect.isclass(given) else given
        except TypeError as error:
            problem = f"{name} cannot be made with no arguments ({error}). Name an object of that class."
            raise Refused(with_frames(problem, error)) from error
        self._act: Callable[[Any], Any] = getattr(given, "act", given)
        if not callable(self._act):
            raise Refused(f"{name} must be a function of the observation, or an object with act(obs).")
        self._reset = getattr(given, "reset", lambda: None)
        for function, count, shape in ((self._act, 1, "act(obs)"), (self._reset, 0, "reset()")):
            try:
                inspect.signature(function).bind(*[None] * count)
            except TypeError as error:
                raise Refused(f"{name} is called as {shape}, which it does not take: {error}.") from error
        self._name = name
        self._actions = actions
        self._has_clipped = False

    def reset(self, seed: int) -> None:
        self._reset()

    def act(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        """Ask the controller for an action, and check it. A number past its bounds is clipped, as a policy's is."""
        space = self._actions
        given = self._act(copy.deepcopy(obs))
        try:
            action = space.from_env(_as_batch(space, given))
        except (TypeError, ValueError, LookupError) as error:
            raise PronkError(f"{self._name} gave {given!r}, which does not have the action space's shape.") from error
        choices = action[0, : len(space.sizes)]
        if not np.isfinite(action).all() or ((choices < 0) | (choices >= space.sizes) | (choices % 1 != 0)).any():
            raise PronkError(f"{self._name} gave {given!r}, which is not in the action space.")
        if mask is not None:
            legal = mask[space.slots[0]] & ~space.slots[1]
            if legal.any(-1).all() and not legal[np.arange(len(choices)), choices.astype(int)].all():
                raise PronkError(f"{self._name} gave {given!r}, which the env's action mask does not allow.")
        if not (
            self._has_clipped
            or space.container
            or np.allclose(space.to_env(action).ravel(), np.ravel(given), atol=1e-5)
        ):
            self._has_clipped = True
            log.warning("%s gave %s, past the action space's bounds. Such actions are clipped.", self._name, given)
        return action


def _as_batch(space: Actions, action: Any) -> Any:
    if space.container:
        return {key: _as_batch(child, action[key]) for key, child in space.children}
    return np.asarray(action, float)[None]
