"""A trained policy, loaded from a run. It needs neither the env nor the config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pronk.errors import Refused, suggest
from pronk.plugins import use_launch_folder
from pronk.policy import acting
from pronk.policy.blueprint import Blueprint
from pronk.policy.network import Policy
from pronk.process import as_found
from pronk.store import checkpoints
from pronk.store.folder import Folder


class SavedPolicy:
    """Acts greedily, through the same actor as the run's evaluation."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.blueprint = Blueprint.from_dict(stored["blueprint"])
        with as_found:
            use_launch_folder()  # for an encoder of the user's own
            self.network = Policy(self.blueprint).eval()
            self._actor = acting.make_actor(self.blueprint)
        self.network.load_state_dict(stored["weights"])
        self._actor.load(self.network.flat_weights())
        self._state: np.ndarray | None = None

    def reset(self) -> None:
        """Forget the episode so far. Call it whenever the env is reset."""
        self._state = None

    def act(self, obs: Any) -> Any:
        """The action for one observation, each as the env has them."""
        parts = {part.name: np.asarray(part.pick(obs))[None] for part in self.blueprint.spaces.parts}
        actions, self._state = self.act_batch(parts, self._state)
        return actions[0].item() if self.blueprint.spaces.actions.discrete and actions.ndim == 1 else actions[0, ...]

    def act_batch(self, parts: Mapping[str, Any], state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Actions and the next state, for observations `[B, ...]` by part. No state is a new episode."""
        spaces, obs = self.blueprint.spaces, {}
        for part in spaces.parts:
            if part.name not in parts:
                raise ValueError(f"the observation lacks {part.name}; it has {', '.join(map(str, parts))}")
            obs[part.name] = np.array(parts[part.name], part.dtype)
            if (shape := obs[part.name].shape[1:]) != part.shape or not obs[part.name].ndim:
                raise ValueError(f"each {part.name} must have shape {part.shape}, not {shape}")
        columns = len(obs[part.name])
        state = (
            np.zeros((columns, self.blueprint.state_size), np.float32) if state is None else np.array(state, np.float32)
        )
        parameters, state = self._actor(obs, np.zeros(columns, bool), state)
        noise = acting.draw_noise(spaces.actions, 1, columns, None)[0]
        return spaces.actions.to_env(acting.sample(spaces.actions, parameters, noise)), state


def read_policies(run: str | Path, checkpoint: str) -> dict[str, Any]:
    """The stored policies of a run's folder, or of one checkpoint file."""
    if checkpoint not in ("last", "best"):
        raise Refused(f"The checkpoint is last or best, not {checkpoint}.")
    path = Path(run).expanduser()
    if path.is_file():
        return checkpoints.read(path)["policies"]
    folder = Folder.open(path)
    if folder.is_sweep:
        raise Refused(f"{run} is a sweep. Name one of its runs, such as {folder.jobs[0].path}.")
    saved, final = checkpoints.Checkpoints(folder.path), folder.path / "policy.pt"
    if checkpoint == "best":
        state = checkpoints.read(saved.best) if saved.best.exists() else None
    else:
        state = saved.latest() or (checkpoints.read(final) if final.exists() else None)
    if state is None:
        raise Refused(f"{run} has no {checkpoint} checkpoint.")
    return state["policies"]


def pick_policy(policies: Mapping[str, Any], name: str | None) -> Any:
    if name is None and len(policies) == 1:
        return next(iter(policies.values()))
    if name is None or name not in policies:
        raise Refused(f"The run has the policies {', '.join(policies)}. Name one.{suggest(name or '', policies)}")
    return policies[name]


def load_policy(run_dir: str | Path, checkpoint: str = "last", policy: str | None = None) -> SavedPolicy:
    """The `last` or `best` policy of a run. If the run has several, `policy` names one."""
    return SavedPolicy(pick_policy(read_policies(run_dir, checkpoint), policy))
