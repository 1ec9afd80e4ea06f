"""PettingZoo envs as columns. An agent that is absent, or waits for its turn, is a column that is not active."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from pronk.envs import checks
from pronk.envs.base import Envs, Observations, ReadingSettings, Step, env_seed
from pronk.envs.central import ObservationsView, Source, StateView
from pronk.envs.info_sums import InfoSums
from pronk.envs.spaces import Spaces
from pronk.errors import EnvFault, Refused


def assign_agents(agents: list[Any], mapping: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return each policy's agents. The first pattern that matches an agent's name decides."""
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


def league_seats(agents: Sequence[Any], patterns: Sequence[str]) -> tuple[bool, ...]:
    """Return whether `policies.league` names each agent."""
    names = list(map(str, agents))
    known = f"The env has {', '.join(names)}."
    if idle := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in names)]:
        raise Refused(*(f"policies.league: {pattern} matches no agent. {known}" for pattern in idle))
    seats = tuple(any(fnmatchcase(name, pattern) for pattern in patterns) for name in names)
    if all(seats):
        raise Refused(
            f"policies.league names every agent, which leaves none to learn. {known} Name one side, such as "
            f"policies.league=[{names[-1]}]: the sides are swapped in half of the episodes."
        )
    return seats


class AgentEnvs(Envs):
    """What parallel and turn-based envs share."""

    def __init__(self, copies: Sequence[Any], reading: ReadingSettings) -> None:
        super().__init__(copies, reading)
        assigned = assign_agents(list(copies[0].possible_agents), reading.mapping)
        for policy, agents in assigned.items():
            self._add_agents(policy, agents)
        self.agents = assigned
        self._seats = {agent: seat for seat, agent in enumerate(copies[0].possible_agents)}
        self.sums = InfoSums(reading.settings, self.count, len(self._seats))
        self._view = None if reading.central is None else self._add_view(reading.central)
        self._central: dict[str, np.ndarray] = {}  # what the view shows of the env that is being stepped
        self._columns = [
            {
                agent: (policy, index * len(agents) + place)
                for policy, agents in assigned.items()
                for place, agent in enumerate(agents)
            }
            for index in range(self.count)
        ]
        self._widths = {policy: self.count * len(agents) for policy, agents in assigned.items()}
        self._obs = {name: Observations(self.spaces[name], width, self.label) for name, width in self._widths.items()}
        self._acting: list[list[Any]] = [[] for _ in copies]  # each env's agents that act next; none once it has ended
        self._final_infos: list[list[Any]] = [[] for _ in copies]  # the last infos of the agents that have ended

    def _seats_of(self, policy: str) -> list[int]:
        return [self._seats[agent] for agent in self.agents[policy]]

    def _add_agents(self, policy: str, agents: list[Any]) -> None:
        env = self.copies[0]
        first = agents[0]
        self._add_policy(policy, env.observation_space(first), env.action_space(first), f"Agent {first}")
        for agent in agents[1:]:
            space = env.observation_space(agent)
            if self._describe(space, env.action_space(agent), f"Agent {agent}") != self.spaces[policy]:
                raise Refused(
                    f"Agents {first} and {agent} have different spaces, so they cannot share the policy "
                    f"{policy}. Give each its own in policies.mapping."
                )
            own = checks.limits_of(space, self.spaces[policy], self._settings.strict)
            self.limits[policy] = {
                name: limit._replace(
                    low=np.minimum(limit.low, own[name].low), high=np.maximum(limit.high, own[name].high)
                )
                for name, limit in self.limits[policy].items()
                if name in own
            }

    def _add_view(self, source: Source) -> StateView | ObservationsView:
        each = {agent: self.spaces[policy] for policy, own in self.agents.items() for agent in own}
        ordered = {agent: each[agent] for agent in self.copies[0].possible_agents}
        is_state = not isinstance(source, str)
        view = StateView(source, self.count, self.label) if is_state else ObservationsView(ordered, self.label)  # type: ignore[arg-type]
        for policy, own in self.spaces.items():
            self.spaces[policy] = Spaces((*own.parts, *view.parts), own.actions)
            self.limits[policy] |= {part.name: checks.finite_limit(part) for part in view.parts}
        return view

    def _update_central(self, index: int, observe: Callable[[Any], Any]) -> None:
        if self._view:
            self._central = self._view.look(index, self.copies[index], observe)

    def _write(self, policy: str, column: int, observation: Any) -> None:
        self._obs[policy].write(column, observation)
        for name, seen in self._central.items():
            self._obs[policy].arrays[name][column] = seen

    def reset(self, seed: int) -> dict[str, Step]:
        steps = self._blank()
        self.sums.clear()
        for index in range(self.count):
            self._final_infos[index] = []
            self._begin(index, steps, seed=env_seed(seed, index))
        return steps

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        steps = self._blank()
        listed = {policy: self.spaces[policy].actions.each(own) for policy, own in actions.items()}
        for index, columns in enumerate(self._columns):
            if not self._acting[index]:
                self._begin(index, steps)
                continue
            self._play(index, {one: listed[columns[one][0]][columns[one][1]] for one in self._acting[index]}, steps)
            if not self._acting[index]:
                self._keep_info(index, *self._final_infos[index])
                self._final_infos[index] = []
        return steps

    def _begin(self, index: int, steps: dict[str, Step], **arguments: Any) -> None:
        """Reset one env, and record who acts first."""
        raise NotImplementedError

    def _play(self, index: int, actions: dict[Any, Any], steps: dict[str, Step]) -> None:
        """Step one env, and record what happened and who acts next."""
        raise NotImplementedError

    def _blank(self) -> dict[str, Step]:
        return {
            policy: Step(self._obs[policy].arrays, np.zeros(width, np.float32), *np.zeros((3, width), bool))
            for policy, width in self._widths.items()
        }

    def _record_reward(self, index: int, agent: Any, reward: Any, steps: dict[str, Step]) -> None:
        policy, column = self._columns[index][agent]
        steps[policy].rewards[column] = (
            reward if isinstance(reward, checks.NUMBER) else checks.as_number(reward, "reward", self.label)
        )

    def _record_acting(self, index: int, agent: Any, observation: Any, info: Any, steps: dict[str, Step]) -> None:
        """Record that the agent acts next, with its observation and any mask."""
        policy, column = self._columns[index][agent]
        self._write(policy, column, observation)
        if self._read_mask and self.spaces[policy].mask:
            self._obs[policy].write_mask(column, self._read_mask[index](info or {}, agent))
        steps[policy].active[column] = True

    def _record_end(
        self, index: int, agent: Any, observation: Any, info: Any, died: bool, timed_out: bool, steps: dict[str, Step]
    ) -> None:
        """Record an agent's end. One that leaves with no flag, or no last observation, counts as terminated."""
        policy, column = self._columns[index][agent]
        steps[policy].terminated[column] = bool(died) or not timed_out or observation is None
        steps[policy].truncated[column] = bool(timed_out)
        self._final_infos[index].append(info)
        if observation is not None:
            self._write(policy, column, observation)


class ParallelEnvs(AgentEnvs):
    """PettingZoo's parallel envs, whose agents all act at each step."""

    def _begin(self, index: int, steps: dict[str, Step], **arguments: Any) -> None:
        observations, infos = checks.reset(self.copies[index], self.label, **arguments)
        self._update_central(index, observations.get)
        self._record_all_acting(index, observations, infos, set(), steps)

    def _play(self, index: int, actions: dict[Any, Any], steps: dict[str, Step]) -> None:
        env = self.copies[index]
        ended = set()
        try:
            observations, rewards, terminations, truncations, infos = env.step(actions)
        except ValueError as error:
            checks.explain_step(error, self.label)
            raise
        infos = infos or {}
        self._update_central(index, observations.get)
        for agent in actions:
            self._record_reward(index, agent, rewards.get(agent, 0.0), steps)
            self.sums.add(index, infos.get(agent), self._seats[agent])
            died = terminations.get(agent, False)
            timed_out = truncations.get(agent, False)
            if died or timed_out or agent not in env.agents:
                self._record_end(index, agent, observations.get(agent), infos.get(agent), died, timed_out, steps)
                ended.add(agent)
        self._record_all_acting(index, observations, infos, ended, steps)

    def _record_all_acting(
        self, index: int, observations: Any, infos: Any, ended: set[Any], steps: dict[str, Step]
    ) -> None:
        self._acting[index] = [agent for agent in self.copies[index].agents if agent not in ended]
        for agent in self._acting[index]:
            self._record_acting(index, agent, observations[agent], infos.get(agent), steps)


class TurnEnvs(AgentEnvs):
    """PettingZoo's AEC envs. A step is one move. An agent's reward comes with its next turn, or with its end."""

    turn_based = True

    def __init__(self, copies: Sequence[Any], reading: ReadingSettings) -> None:
        super().__init__(copies, reading)
        self._playing: list[dict[Any, None]] = [{} for _ in copies]  # the agents that have moved and not yet ended

    def _begin(self, index: int, steps: dict[str, Step], **arguments: Any) -> None:
        self.copies[index].reset(**arguments)
        self._playing[index] = {}
        self._next_turn(index, steps)

    def _play(self, index: int, actions: dict[Any, Any], steps: dict[str, Step]) -> None:
        ((agent, action),) = actions.items()
        self._playing[index][agent] = None
        self.copies[index].step(action)
        self._next_turn(index, steps)

    def _next_turn(self, index: int, steps: dict[str, Step]) -> None:
        env = self.copies[index]
        playing = self._playing[index]
        self._acting[index] = []
        self._update_central(index, lambda agent: env.observe(agent) if agent in env.agents else None)
        while env.agents and not self._acting[index]:
            agent = env.agent_selection
            observation, reward, died, timed_out, info = env.last()
            self._record_reward(index, agent, reward, steps)
            if agent in playing:
                self.sums.add(index, info, self._seats[agent])
            if died or timed_out:
                self._record_end(index, agent, observation, info, died, timed_out, steps)
                playing.pop(agent, None)
                env.step(None)
                if env.agents and env.agent_selection == agent:
                    raise EnvFault(f"{self.label} keeps {agent} after its last step. Call _was_dead_step in step.")
            else:
                self._acting[index] = [agent]
                self._record_acting(index, agent, observation, info, steps)
        for agent in [agent for agent in playing if agent not in env.agents]:
            self._record_end(index, agent, None, None, True, False, steps)
            del playing[agent]
