"""An agent's weights by name, for `model.freeze` and for the warm-up in which only the critic learns."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from pronk.agents.agent import Agent
from pronk.agents.policy import Policy


def weight_names(agent: Agent) -> dict[str, nn.Parameter]:
    """Name each parameter. A head is named under its tower, so that all of the actor's names begin with `actor`."""
    homes = {}
    if isinstance(agent, Policy):
        homes = {"log_std": "actor.log_std"}
        for name, head in agent.blueprint.heads.items():
            tower = name if head.tower == "q" else head.tower
            homes |= {f"{name}_head": f"{tower}.{name}_head", f"{name}_tower": tower}
    split = ((*name.partition("."), one) for name, one in agent.named_parameters())
    return {homes.get(first, first) + dot + rest: one for first, dot, rest, one in split}


def matching(agent: Agent, patterns: Sequence[str]) -> list[nn.Parameter]:
    """List the parameters whose names fit one of the patterns, or begin with a module's that does."""
    wanted = [one for pattern in patterns for one in (pattern, f"{pattern}.*")]
    return [one for name, one in weight_names(agent).items() if any(fnmatchcase(name, each) for each in wanted)]


def actor_parameters(agent: Agent) -> list[nn.Parameter]:
    """List the actor's parameters. For any agent but the default, those are all but its `critic_parameters`."""
    if type(agent) is Policy:
        return matching(agent, ["actor"])
    return [one for one in agent.parameters() if one not in agent.critic_parameters]
