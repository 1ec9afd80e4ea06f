"""The modules that a user's algorithm keeps beside its agent, such as its critics. `policies.load` brings them too."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.errors import is_users

log = logging.getLogger("pronk")


def module_tensors(algorithm: Any) -> dict[str, Tensor]:
    """Name the tensors of the modules and parameters that are in its attributes, or in lists and dicts there."""
    found: dict[str, Any] = {}

    def visit(name: str, value: Any) -> None:
        if isinstance(value, nn.Parameter):
            found[name] = value
        elif isinstance(value, nn.Module) and not isinstance(value, Agent):
            found.update(value.state_dict(prefix=f"{name}."))
        elif type(value) in (list, tuple, dict):
            for key, one in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(one, nn.Module | nn.Parameter):
                    visit(f"{name}.{key}", one)

    for name, value in vars(algorithm).items() if is_users(type(algorithm).__module__) else ():
        visit(name, value)
    return {name: one for name, one in found.items() if isinstance(one, Tensor)}


@torch.no_grad()
def load_modules(algorithm: Any, stored: Mapping[str, Tensor], policy: str) -> None:
    """Load each attribute whose tensors were all saved in the same shapes, and warn of any other on either side."""
    own = module_tensors(algorithm)

    def shapes(tensors: Mapping[str, Tensor], attribute: str) -> dict[str, torch.Size]:
        return {name: one.shape for name, one in tensors.items() if name.partition(".")[0] == attribute}

    for attribute in dict.fromkeys(name.partition(".")[0] for name in (*own, *stored)):
        wanted = shapes(own, attribute)
        if wanted == shapes(stored, attribute):
            for name in wanted:
                own[name].copy_(stored[name])
        elif wanted:
            log.warning("policies.load has no %s of that shape for %s, so it starts afresh.", attribute, policy)
        else:
            log.warning("policies.load leaves out the saved %s of %s, which this algorithm lacks.", attribute, policy)
