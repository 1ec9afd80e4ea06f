"""pronk's network as an RLlib module, so that both engines train the very same model."""

import copy
import logging
from types import SimpleNamespace
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI, ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from pronk.agents.building import make_agent
from pronk.agents.parts.distributions import Distribution
from pronk.agents.policy import Policy

# RLlib warns of its own use of `RLModuleConfig`, in each process that imports this file to build a module.
logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)


class Module(TorchRLModule, ValueFunctionAPI, TargetNetworkAPI):
    def setup(self) -> None:
        self.policy: Policy = make_agent(  # type: ignore[assignment]
            self.model_config["blueprint"].open(), self.model_config["seed"]
        )

    def _rows(self, batch: dict[str, Any]) -> Any:
        """Lay out RLlib's `[N, ...]` batch as one step of N columns."""
        parts = self.policy.blueprint.spaces.parts
        obs = {p.name: p.pick(batch[Columns.OBS]).to(getattr(torch, p.dtype)).unsqueeze(0) for p in parts}
        first = obs[parts[0].name]
        flags = first.new_zeros(first.shape[:2], dtype=torch.bool)
        return SimpleNamespace(obs=obs, starts=flags, valid=flags, state=flags.unsqueeze(-1)[..., :0])

    def _dist_inputs(self, dist: Distribution) -> Tensor:
        """Return the logits, or else all the means followed by all the log deviations."""
        return dist.parameters[0].transpose(1, 2).flatten(1)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self._dist_inputs(self.policy.dist(self._rows(batch)))}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        dist, values, _features = self.policy(self._rows(batch))
        return {Columns.ACTION_DIST_INPUTS: self._dist_inputs(dist), Columns.EMBEDDINGS: values[0]}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        return self.policy.values(self._rows(batch))[0] if embeddings is None else embeddings

    def make_target_networks(self) -> None:
        self.target = copy.deepcopy(self.policy).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[Policy, Policy]]:
        return [(self.policy, self.target)]

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: self._dist_inputs(self.target.dist(self._rows(batch)))}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state(*args, **kwargs)
        return {name: value for name, value in state.items() if not name.startswith("target.")}
