"""A trained policy, loaded from a run. It needs neither the env nor the config."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pronk.agents.actors.torch_actor import TorchActor
from pronk.agents.blueprint import MASKED_LOGIT, Blueprint
from pronk.agents.parts.feedback import REWARD, action_parts, offsets
from pronk.agents.policy import Policy
from pronk.agents.values import state_values
from pronk.envs.masks import flat
from pronk.envs.spaces import Part
from pronk.errors import PronkError
from pronk.interfaces import ILLEGAL
from pronk.system.guest import global_state_kept
from pronk.system.plugins import use_launch_folder


class SavedPolicy:
    """A trained policy that acts on an env's raw observations.

    Each method takes one observation as the env gives it, or a batch: arrays with one more axis, or a list.
    `reward` is what the env paid together with that observation. Only a policy with `model.last_reward` reads it.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.blueprint = Blueprint.from_dict(stored["blueprint"])
        with global_state_kept:
            use_launch_folder()  # The agent or the encoder may be the user's own.
            self._actor = TorchActor(self.blueprint, "cpu", greedy=True)
        self.network = self._actor.agent
        self.network.load_weights(stored["weights"])
        self.network.symlog.switch_on(stored["symlog"])
        self._return_scale = float(stored["rewards"]["scale"])
        self._state: np.ndarray | None = None

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. Call it whenever the env is reset. A `seed` makes sampled actions repeat."""
        self._state = None
        if seed is not None:
            self._actor.seed(seed)

    def act(self, obs: Any, greedy: bool = True, mask: Any = None, reward: Any = None) -> Any:
        """Return the action, as the env takes it. Unlike `probabilities` and `value`, it advances the memory."""
        actions = self.blueprint.spaces.actions
        parts, single = self._split(obs, reward)
        acted = self._act(parts, self._state, self._legal(parts, mask, single), greedy)
        self._state = acted["state"]
        chosen = actions.to_env(acted["actions"])
        return actions.each(chosen)[0] if single else chosen

    def probabilities(self, obs: Any, mask: Any = None, reward: Any = None) -> np.ndarray:
        """Return the probability of each discrete option. With several choices they lie end to end, as in a mask."""
        actions = self.blueprint.spaces.actions
        parts, single = self._split(obs, reward)
        if not actions.sizes:
            raise ValueError("a Box action has no probabilities. Sample it with act(obs, greedy=False).")
        if not self._acts_by_head:
            raise PronkError(f"{type(self.network).__name__} has its own way of acting, so it has no probabilities.")
        outputs = self._act(parts, self._state, self._legal(parts, mask, single), greedy=True)["outputs"]
        logits = torch.from_numpy(outputs[:, : len(actions.sizes), : max(actions.sizes)])
        if self.blueprint.acting_kind == "values":
            logits = torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).log()
        chances = logits.double().softmax(-1).numpy()[:, ~actions.slots[1]]
        return chances[0] if single else chances

    @torch.no_grad()
    def value(self, obs: Any, mask: Any = None, reward: Any = None) -> Any:
        """Return the critic's estimate of the discounted return, in the env's own units. Only DQN's reads a mask."""
        spaces = self.blueprint.spaces
        if not isinstance(self.network, Policy):
            raise PronkError(f"{type(self.network).__name__} has its own network. Call its methods, on `network`.")
        if len(self.blueprint.heads) == 1 and self.blueprint.acting_kind != "values":
            raise PronkError("This policy was trained without a critic, so it has no value head to estimate a return.")
        if spaces.is_central:
            raise PronkError("This policy has a central critic, which cannot judge one agent's observation alone.")
        parts, single = self._split(obs, reward)
        legal = self._legal(parts, mask, single) if self.blueprint.acting_kind == "values" else None
        if legal is not None and spaces.mask:
            parts[spaces.mask] = np.logical_and(parts[spaces.mask], legal.reshape(-1, *parts[spaces.mask].shape[1:]))
        flags = torch.zeros(1, len(next(iter(parts.values()), ())), dtype=torch.bool)
        memory, last_action = self._carried(self._state, flags.shape[1])
        parts |= last_action
        arrays = self._arrays(parts, [part for part in spaces.parts if part in spaces.inputs or part.name in parts])
        state = torch.from_numpy(memory)[None]
        obs = {name: torch.from_numpy(array)[None] for name, array in arrays.items()}
        rows = SimpleNamespace(obs=obs, starts=flags, state=state, valid=flags)
        values = state_values(self.network, rows)[0].numpy() * self._return_scale
        return float(values[0]) if single else values

    def act_batch(
        self, parts: Mapping[str, Any], state: np.ndarray | None, greedy: bool = True
    ) -> tuple[Any, np.ndarray]:
        """Return the actions and the next state, for `[B, ...]` by part. No state, or zeros, is a new episode."""
        if state is None:  # Nothing has been paid yet.
            parts = {REWARD: np.zeros((len(next(iter(parts.values()), ())), 1)), **parts}
        acted = self._act(parts, state, None, greedy)
        return self.blueprint.spaces.actions.to_env(acted["actions"]), acted["state"]

    @property
    def _acts_by_head(self) -> bool:
        return type(self.network).act is Policy.act

    def _split(self, obs: Any, reward: Any) -> tuple[dict[str, np.ndarray], bool]:
        """Return the parts that `obs` has, each with a batch axis, and whether it was one observation."""
        spaces = self.blueprint.spaces
        nested = [part for part in spaces.parts if not (part.apart or part.is_central or part.fed_back)]
        listed = bool(nested[0].path) and isinstance(obs, list) and all(isinstance(one, Mapping | tuple) for one in obs)
        parts = {}
        for part in nested:
            with suppress(KeyError, IndexError, TypeError):
                parts[part.name] = np.asarray([part.pick(one) for one in obs] if listed else part.pick(obs))
        first = self.blueprint.actor_inputs[0]
        single = first.name not in parts or parts[first.name].ndim <= len(first.shape)
        parts = {name: array[None] if single else array for name, array in parts.items()}
        if any(part.name == REWARD for part in spaces.fed_back):
            if reward is None and self._state is not None:
                raise ValueError(
                    "this policy reads each step's reward. Give reward=, or call reset() for a new episode"
                )
            paid = np.ravel(0 if self._state is None else reward)  # A loop may still hold the last episode's.
            parts[REWARD] = np.broadcast_to(paid, len(next(iter(parts.values()), paid)))[:, None]
        return parts, single

    def _legal(self, parts: dict[str, np.ndarray], mask: Any, single: bool) -> np.ndarray | None:
        """Return a `mask` argument as `[B, options]`, and add an open mask to `parts` where they lack one."""
        spaces = self.blueprint.spaces
        options = sum(spaces.actions.sizes)
        columns = len(next(iter(parts.values()), ()))
        legal = None if mask is None else np.atleast_2d(flat(mask, spaces) if single else mask).astype(bool)
        if legal is not None and (legal.shape[1:] != (options,) or len(legal) not in (1, columns)):
            raise ValueError(f"mask must have an entry for each of the {options} options, not shape {np.shape(mask)}")
        for part in (part for part in spaces.parts if part.kind == "mask" and part.name not in parts):
            if part.apart and legal is None:
                warnings.warn(
                    "This policy was trained with action masks. Give mask=, or it may act illegally.", stacklevel=3
                )
            if part.apart or legal is not None:
                parts[part.name] = np.ones((columns, *part.shape), bool)
        return legal

    def _act(
        self, parts: Mapping[str, Any], state: np.ndarray | None, legal: np.ndarray | None, greedy: bool
    ) -> dict[str, np.ndarray]:
        """Take one step. The states in and out have the agent's initial one subtracted, as an exported model's do."""
        spaces = self.blueprint.spaces
        obs = self._arrays(parts, self.blueprint.acting_parts)
        columns = len(next(iter(obs.values())))
        memory, last_action = self._carried(state, columns)
        parts = {**parts, **last_action}
        for part in (part for part in spaces.parts if part.name not in obs):  # Only a memory reads these.
            given = part.name in parts
            obs |= self._arrays(parts, [part]) if given else {part.name: np.zeros((columns, *part.shape), part.dtype)}
        if legal is not None and spaces.mask:
            obs[spaces.mask] = obs[spaces.mask] & legal.reshape(-1, *obs[spaces.mask].shape[1:])
        elif legal is not None and not self._acts_by_head:
            raise ValueError("this agent was trained without an action mask, so it takes none")
        first = self.network.initial_state(columns).numpy(force=True)
        self._actor.greedy = greedy
        acted = self._actor(obs, np.zeros(columns, bool), first + memory)
        if legal is not None:
            slots, padding = spaces.actions.slots
            legal = obs[spaces.mask].reshape(columns, -1) if spaces.mask else legal
            if not (legal[:, slots] & ~padding).any(-1).all():
                raise ValueError("the mask allows no action")
        if legal is not None and not spaces.mask and isinstance(self.network, Policy):
            logits = acted["outputs"][:, : len(spaces.actions.sizes), : max(spaces.actions.sizes)]
            np.minimum(logits, np.where(legal[:, slots], np.inf, MASKED_LOGIT), out=logits)
            acted["actions"] = self.network.choose(torch.from_numpy(acted["outputs"]), greedy)[0].numpy()
        if (acted["faults"] == ILLEGAL).any():
            raise PronkError(f"{type(self.network).__name__}.act chose an action that is not legal.")
        kept = [acted["actions"] + offsets(spaces.actions)] if last_action else []
        return acted | {"state": np.hstack([acted["state"] - first, *kept], dtype=np.float32)}

    def _carried(self, state: np.ndarray | None, columns: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Split what is carried from step to step into the agent's state, and any parts with the last action."""
        blueprint = self.blueprint
        if state is None or not blueprint.state_size:
            state = np.zeros((columns, blueprint.carried_size))
        if len(state) != columns:
            raise ValueError(f"the policy's memory is of {len(state)} episodes, not {columns}. Call reset first.")
        memory, kept = np.hsplit(np.array(state, np.float32), [blueprint.state_size])
        return memory, action_parts(blueprint.spaces.actions, kept)

    @staticmethod
    def _arrays(parts: Mapping[str, Any], needed: Sequence[Part]) -> dict[str, np.ndarray]:
        arrays = {}
        for part in needed:
            if part.name not in parts:
                raise ValueError(f"the observation lacks {part.name}; it has {', '.join(map(str, parts)) or 'no part'}")
            given = np.asarray(parts[part.name])
            if given.shape[1:] != part.shape or not given.ndim:
                raise ValueError(f"each {part.name} must have shape {part.shape}, not {given.shape[1:]}")
            arrays[part.name] = given.astype(part.dtype)
            if part.dtype in ("uint8", "int64") and (arrays[part.name] != given).any():
                raise ValueError(f"{part.name} must hold {part.dtype} values, as in training, not these {given.dtype}")
        return arrays
