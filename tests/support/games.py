"""Small PettingZoo parallel envs. Use them as `env.factory=games:NAME`."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Game(ParallelEnv):
    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.t, self.agents = 0, self.first_agents()
        return self.observe(self.agents), {}

    def first_agents(self):
        return list(self.possible_agents)

    def observe(self, agents):
        self.shown = {agent: int(self.rng.integers(3)) for agent in agents}
        return self.shown

    def finish(self, rewards, length):
        self.t += 1
        acted, self.agents = self.agents, self.agents if self.t < length else []
        return self.observe(acted), rewards, dict.fromkeys(acted, not self.agents), dict.fromkeys(acted, False), {}


class Together(Game):
    """Both are paid only when each repeats what it sees. Five rounds, so 5 is perfect and chance is 0.56."""

    possible_agents = ("left", "right")

    def step(self, actions):
        return self.finish(dict.fromkeys(self.agents, float(actions == self.shown)), 5)


class Uneven(Together):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "left" else 4)


class RockPaperScissors(Game):
    """Ten rounds. With `teach`, the second player is paid for rock instead, which is how it gets its bias."""

    possible_agents = ("player_0", "player_1")

    def __init__(self, teach=False):
        self.teach = teach

    def step(self, actions):
        first = (0.0, 1.0, -1.0)[(actions["player_0"] - actions["player_1"]) % 3]
        return self.finish(
            {"player_0": first, "player_1": float(actions["player_1"] == 0) if self.teach else -first}, 10
        )


class Relay(Game):
    """`early` plays steps 1 to 3 and is terminated. `late` plays steps 3 to 5 and is truncated."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return spaces.Discrete(6)

    def first_agents(self):
        return ["early"]

    def observe(self, agents):
        return dict.fromkeys(agents, self.t)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t += 1
        self.agents = ["early"] * (self.t < 3) + ["late"] * (2 <= self.t < 5)
        rewards = {agent: 1.0 if agent == "early" else 10.0 for agent in actions}
        flags = {"early": self.t == 3}, {"late": self.t == 5}
        return self.observe({*actions, *self.agents}), rewards, *flags, {}


class Waiting(Game):
    """A turn-based game in the parallel API: whoever waits has an empty mask. With `stuck`, so does everyone."""

    possible_agents = ("left", "right")

    def __init__(self, stuck=False):
        self.stuck = stuck

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], self.masks()

    def masks(self):
        mover = self.possible_agents[self.t % 2]
        legal = np.arange(3) != self.t % 3
        return {agent: {"action_mask": legal * (agent == mover) * (not self.stuck)} for agent in self.possible_agents}

    def step(self, actions):
        assert actions[self.possible_agents[self.t % 2]] != self.t % 3
        *outcome, _ = self.finish(dict.fromkeys(self.agents, 1.0), 4)
        return *outcome, {agent: info | {"is_success": agent == "left"} for agent, info in self.masks().items()}


class Scripted(AECEnv):
    """Players move in the given order, and see the number of moves so far. Move `n` pays `n + 1` to its player and
    100 to each other. The game is terminated after the last move, or with `cut` truncated."""

    def __init__(self, order="abaab", cut=False):
        self.order, self.cut, self.possible_agents = order, cut, ["a", "b", "c"]

    def observation_space(self, agent):
        return spaces.Discrete(20)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, self.order[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[agent] = 0
        self.rewards = dict.fromkeys(self.agents, 100) | {agent: self.moves}
        self._accumulate_rewards()
        if self.moves == len(self.order):
            (self.truncations if self.cut else self.terminations).update(dict.fromkeys(self.agents, True))
        else:
            self.agent_selection = self.order[self.moves]


class Secret(Game):
    """Each is paid the number that only the other sees. Both are cut off after two rounds."""

    possible_agents = ("left", "right")

    def step(self, actions):
        paid = {"left": float(self.shown["right"]), "right": float(self.shown["left"])}
        observations, rewards, ended, going, infos = self.finish(paid, 2)
        return observations, rewards, going, ended, infos


class Stated(Secret):
    """Its state is the round. It has none once its agents have left."""

    def state(self):
        return np.array([self.t for _ in self.agents[:1]], float)


class Sided(Game):
    """Each sees which side it is on, and the left is paid its action less the right's."""

    possible_agents = ("left", "right")

    def observe(self, agents):
        return {agent: self.possible_agents.index(agent) for agent in agents}

    def step(self, actions):
        lead = float(actions["left"] - actions["right"])
        return self.finish({"left": lead, "right": -lead}, 7)
