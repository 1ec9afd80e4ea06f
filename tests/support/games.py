"""Small PettingZoo parallel envs. Use them as `env.factory=games:NAME`."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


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
