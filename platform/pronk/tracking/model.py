"""The final policy as an MLflow model. Stored models name this module, so it stays where it is."""

import functools
import operator
import platform
import shutil
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

if TYPE_CHECKING:
    from pronk.agents.saved import SavedPolicy


def save_model(policy_file: Path, folder: Path) -> None:
    """Save a policy as an MLflow model. MLflow's own `save_model` would take a second to import pyfunc and pandas."""
    from mlflow.models import Model

    folder.mkdir()
    shutil.copy(policy_file, folder / "policy.pt")
    requirements = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("torch", "numpy", "gymnasium")]
    (folder / "requirements.txt").write_text("\n".join(["# and pronk, installed from its checkout", *requirements, ""]))
    version = platform.python_version()
    environment = {"python": version, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))
    flavor = {"loader_module": __name__, "data": "policy.pt", "python_version": version}
    Model().add_flavor("python_function", **flavor, env={"virtualenv": "python_env.yaml"}).save(str(folder / "MLmodel"))


class _Model:
    def __init__(self, path: str) -> None:
        self._path = path
        self._policies: dict[str | None, SavedPolicy] = {}

    def predict(self, model_input: Any) -> Any:
        """Return greedy actions for a batch, which is an array or a mapping of the ONNX export's inputs.

        With memory, or a Dict or Tuple action, the answer is a mapping of the export's outputs.
        In a run with several policies, the mapping's `policy` names one.
        """
        from pronk.agents.loading import load_policy  # It is imported here, so that saving a model needs no torch.

        inputs: dict[str, Any] = (
            dict(model_input) if isinstance(model_input, dict) else {"obs": np.asarray(model_input)}
        )
        # A `policy` that is not a string is a part of the observation.
        name = inputs.pop("policy") if isinstance(inputs.get("policy"), str) else None
        if name not in self._policies:
            self._policies[name] = load_policy(self._path, policy=name)
        blueprint = self._policies[name].blueprint
        state = inputs.pop(blueprint.state_name, None)
        parts = dict(zip(blueprint.input_names, (part.name for part in blueprint.acting_parts), strict=False))
        inputs = {parts.get(key, key): value for key, value in inputs.items()}
        actions, state = self._policies[name].act_batch(inputs, state)
        space = blueprint.spaces.actions
        named = {
            label: functools.reduce(operator.getitem, path, actions)
            for (label, *_), (path, _) in zip(space.places, space.leaves(), strict=True)
        }
        return named | {"next_state": state} if state.shape[1] else named if space.container else actions


def _load_pyfunc(path: str) -> _Model:
    return _Model(path)
