"""PettingZoo parallel envs as columns. An agent that is absent is a column that is not active."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from pronk.envs.spaces import Spaces, describe
from pronk.envs.vector import Observations, Step, as_list, env_seed, make_all
from pronk.errors import Refused


def assign_agents(agents: list[Any], mapping: Mapping[str, str]) -> dict[str, list[Any]]:
    """Each policy's agents. The first pattern that matches an agent's name decides."""
    mapping = mapping or {"*": "default"}
    assigned: dict[str, list[Any]] = {policy: [] for policy in mapping.values()}
    problems = []
    for agent in agents:
        policy = next((name for pattern, name in mapping.items() if fnmatchcase(str(agent), pattern)), None)
        if policy is None:
            problems.append(f"Agent {agent} matches no pattern. Set policies.mapping.{agent}=POLICY.")
        else:
            assigned[policy].append(agent)
    problems += [
        f"policies.mapping gives {policy} no agent. The env has {', '.join(map(str, agents))}."
        for policy, own in assigned.items()
        if not own
    ]
    if problems:
        raise Refused(*problems)
    return assigned


class AgentEnvs:
    def __init__(self, make: Callable[[], Any], count: int, mapping: Mapping[str, str], label: str) -> None:
        self.count = count
        self._envs, stack = make_all(make, count)
        with stack:
            env = self._envs[0]
            if not hasattr(env, "possible_agents") or hasattr(env, "agent_iter"):
                raise Refused(f"env.factory={label} must return a PettingZoo parallel env, such as parallel_env().")
            self._agents = assign_agents(list(env.possible_agents), mapping)
            self.spaces = {policy: _shared_spaces(env, policy, own) for policy, own in self._agents.items()}
            self.close = stack.pop_all().close
        self._columns = [
            {
                agent: (policy, index * len(own) + place)
                for policy, own in self._agents.items()
                for place, agent in enumerate(own)
            }
            for index in range(count)
        ]
        self._widths = {policy: count * len(own) for policy, own in self._agents.items()}
        self._obs = {policy: Observations(self.spaces[policy], width) for policy, width in self._widths.items()}
        self._acting: list[list[Any]] = [[] for _ in range(count)]

    def _blank(self) -> dict[str, Step]:
        return {
            policy: Step(self._obs[policy].arrays, np.zeros(width, np.float32), *np.zeros((3, width), bool))
            for policy, width in self._widths.items()
        }

    def reset(self, seed: int) -> dict[str, Step]:
        steps = self._blank()
        for index, env in enumerate(self._envs):
            self._admit(index, env.reset(seed=env_seed(seed, index))[0], steps, ended=set())
        return steps

    def step(self, actions: dict[str, np.ndarray]) -> dict[str, Step]:
        steps = self._blank()
        listed = {policy: as_list(array, self.spaces[policy]) for policy, array in actions.items()}
        for index, (env, columns) in enumerate(zip(self._envs, self._columns, strict=True)):
            if not self._acting[index]:
                self._admit(index, env.reset()[0], steps, ended=set())
                continue
            chosen = {agent: listed[columns[agent][0]][columns[agent][1]] for agent in self._acting[index]}
            observations, rewards, terminations, truncations, _ = env.step(chosen)
            ended = set()
            for agent in chosen:
                policy, column = columns[agent]
                step = steps[policy]
                step.rewards[column] = rewards.get(agent, 0)
                timed_out = truncations.get(agent, False)
                if terminations.get(agent, False) or timed_out or agent not in env.agents:
                    # An agent that leaves with no flag, or no last observation, has no future to value.
                    died = terminations.get(agent, False) or not timed_out or agent not in observations
                    step.terminated[column], step.truncated[column] = died, timed_out
                    ended.add(agent)
                    if agent in observations:
                        self._obs[policy].write(column, observations[agent])
            self._admit(index, observations, steps, ended)
        return steps

    def render(self) -> Any:
        return self._envs[0].render()

    def _admit(self, index: int, observations: Any, steps: dict[str, Step], ended: set[Any]) -> None:
        """Record who acts next in one env, and what they see."""
        self._acting[index] = [agent for agent in self._envs[index].agents if agent not in ended]
        for agent in self._acting[index]:
            policy, column = self._columns[index][agent]
            self._obs[policy].write(column, observations[agent])
            steps[policy].active[column] = True


def _shared_spaces(env: Any, policy: str, own: list[Any]) -> Spaces:
    first, *rest = (describe(env.observation_space(a), env.action_space(a), f"Agent {a}") for a in own)
    for agent, spaces in zip(own[1:], rest, strict=True):
        if spaces != first:
            raise Refused(
                f"Agents {own[0]} and {agent} have different spaces, so they cannot share the policy "
                f"{policy}. Give each its own in policies.mapping."
            )
    return first
