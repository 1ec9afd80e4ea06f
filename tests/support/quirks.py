"""Envs as people write them, right or wrong. Use them as `env.id=quirks:NAME`."""

import os
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Doors(gym.Env):
    """Five times, it shows which of three doors has the prize."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)
    prize = 1

    def pick(self):
        return int(self.np_random.integers(3))

    def show(self):
        return (np.arange(3) == self.door).astype(np.float32)

    def score(self, action):
        return self.prize * (action == self.door)

    def report(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.door = 0, self.pick()
        return self.show(), self.report()

    def step(self, action):
        reward = self.score(action)
        self.round, self.door = self.round + 1, self.pick()
        return self.show(), reward, self.round == 5, False, self.report()


class Paid(Doors):
    """Every round pays the prize, which it takes out of its settings."""

    def __init__(self, settings=None, prize=1):
        self.prize = settings.pop("prize") if settings else prize

    def reset(self, **options):
        self.stake = self.prize
        return super().reset(**options)

    def score(self, action):
        return self.stake


def paid(**kwargs):
    return gym.wrappers.RecordEpisodeStatistics(Paid(**kwargs))


class Dice(Doors):
    def pick(self):
        return (np.random.randint(3) + random.randrange(3)) % 3


class Unseeded(Doors):
    def pick(self):
        return random.SystemRandom().randrange(3)


class Locked(Doors):
    """The door after the prize's is locked, and trying it is an error. `where` it says so is up to the test."""

    def __init__(self, where="info", key="action_mask", shut_at=None, silent_at=None):
        self.where, self.key, self.shut_at, self.silent_at = where, key, shut_at, silent_at
        if where == "obs":
            self.observation_space = spaces.Dict({"doors": Doors.observation_space, key: spaces.MultiBinary(3)})
        if where == "method":
            setattr(self, key, lambda: self.unlocked().tolist())

    def unlocked(self):
        return (np.arange(3) != (self.door + 1) % 3) & (self.round not in (5, self.shut_at))

    def show(self):
        return {"doors": super().show(), self.key: self.unlocked()} if self.where == "obs" else super().show()

    def report(self):
        return (
            {self.key: self.unlocked().astype(float)} if self.where == "info" and self.round != self.silent_at else {}
        )

    def score(self, action):
        assert self.unlocked()[action] or self.silent_at is not None, "tried a locked door"
        return super().score(action)


def locked_vector(num_envs, **kwargs):
    return gym.vector.SyncVectorEnv([lambda: Locked(**kwargs)] * num_envs)


gym.register("Locked-v0", Locked, vector_entry_point=locked_vector)

WRONG = {
    "short": (Doors.observation_space, np.ones(1, np.float32)),
    "scalar": (Doors.observation_space, 0.5),
    "nothing": (Doors.observation_space, None),
    "far": (Doors.observation_space, np.full(3, 255.0)),
    "near": (Doors.observation_space, np.full(3, 1.5)),
    "list": (Doors.observation_space, [0, 1, 0]),
    "fraction": (spaces.Box(0, 255, (3,), np.uint8), np.full(3, 0.5)),
    "overflow": (spaces.Box(0, 255, (3,), np.uint8), np.full(3, 300)),
    "whole": (spaces.Box(0, 255, (3,), np.uint8), np.full(3, 7.0)),
    "option": (spaces.Discrete(3, start=1), 0),
    "half_option": (spaces.Discrete(3), 1.5),
    "options": (spaces.MultiDiscrete([2, 5]), np.array([2, 2])),
    "binary": (spaces.MultiBinary(2), np.array([0, 2])),
    "key": (spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)), {"a": 1}),
    "nested": (spaces.Dict(a=spaces.Tuple([spaces.Box(0, 1, (2,))])), {"a": (np.ones(1),)}),
}


class Strays(Doors):
    """In round 3 it gives an observation that may not be in its space."""

    def __init__(self, case):
        self.observation_space, self.given = WRONG[case]

    def show(self):
        return self.given if self.round == 3 else self.observation_space.sample()


class StraysVector(gym.vector.VectorEnv):
    def __init__(self, num_envs, case):
        self.num_envs, (self.single_observation_space, self.given) = num_envs, WRONG[case]
        self.single_action_space = Doors.action_space
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        return np.array([self.single_observation_space.sample()] * self.num_envs), {}

    def step(self, actions):
        return (
            np.array([self.given] * self.num_envs),
            np.ones((self.num_envs, 1)),
            *np.zeros((2, self.num_envs), bool),
            {},
        )


gym.register("Strays-v0", Strays, vector_entry_point=StraysVector)


class Rewarded(Doors):
    def __init__(self, form):
        self.form = form

    def score(self, action):
        reward = float(super().score(action))
        return {"plain": reward, "array": np.array([reward]), "list": [reward], "pair": [reward, 0], "none": None}[
            self.form
        ]


class Old(Doors):
    def __init__(self, part):
        self.part = part
        if part == "seed":
            self.reset = self.reset_without_seed

    def reset_without_seed(self):
        raise AssertionError

    reset_without_seed.__qualname__ = "Old.reset"

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation if self.part == "reset" else (observation, info)

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class Buggy(Doors):
    def __init__(self, when):
        self.when = when
        self.simulate("init")

    def simulate(self, now):
        return len(None) if now == self.when else 0

    def score(self, action):
        return self.simulate("step")


class Sole(Doors):
    """One at a time in a process; with `ever`, only one in its life."""

    opened = False

    def __init__(self, ever=False):
        assert not Sole.opened, "the simulator is running"
        Sole.opened, self.ever = True, ever

    def close(self):
        Sole.opened = self.ever


class Porter(Doors):
    """Holds a file named for its index, as it might a port, and logs which it has had."""

    def __init__(self, env_index=0):
        self.port = Path(f"port-{env_index}")
        self.port.touch(exist_ok=False)
        with Path("ports.log").open("a") as file:
            print(env_index, os.getpid(), file=file)

    def close(self):
        self.port.unlink()


class PortersChild(Porter):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class Scored(Doors):
    """Every fourth episode succeeds, and only then says so. The fuel left is the round's number."""

    episodes = 0

    def report(self):
        self.episodes += self.round == 5
        return {"fuel": self.round, "note": "text"} | ({"is_success": np.True_} if self.episodes % 4 == 1 else {})


def scored_vector(num_envs):
    return gym.vector.SyncVectorEnv([Scored] * num_envs)


gym.register("Scored-v0", Scored, vector_entry_point=scored_vector)


class Secretive(Doors):
    """It also shows a secret that decides the reward, and is of no use to the policy."""

    observation_space = spaces.Dict(doors=Doors.observation_space, state=spaces.Dict(secret=spaces.Discrete(2)))

    def show(self):
        self.secret = int(self.np_random.integers(2))
        return {"doors": super().show(), "state": {"secret": self.secret}}

    def score(self, action):
        return super().score(action) + 10 * self.secret


class Controls(Doors):
    """Pays for the prize's door, a lever at its top, and a switch that is on. The second gear is never legal."""

    action_space = spaces.Dict(
        arm=spaces.Tuple([spaces.Box(2, 4, (1,)), spaces.MultiBinary(1)]),
        door=spaces.Discrete(3, start=5),
        gear=spaces.Discrete(2),
    )

    def action_masks(self):
        return {"gear": np.array([1, 0])}

    def score(self, action):
        assert self.action_space.contains(action) and action["gear"] == 0
        return super().score(action["door"] - 5) + float(action["arm"][0][0] - 3) + float(action["arm"][1][0])


class Gears(Doors):
    """Only the first gear is legal, and None allows every door."""

    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])

    def action_masks(self):
        return None, np.array([1, 0])

    def score(self, action):
        assert action[1] == 0
        return super().score(action[0])


class Numbered(gym.Wrapper):
    def __init__(self, env, env_index=0):
        super().__init__(env)


class Lucky(Doors):
    """An env's first episode is short and rich, one time in two. All others are long, and pay for the prize's door."""

    fresh = True

    def step(self, action):
        lucky, self.fresh = self.fresh and self.np_random.random() < 0.5, False
        observation, reward, *_ = super().step(action)
        return observation, 1000 if lucky else reward, lucky or self.round == 30, False, {}


class Remote(Doors):
    """Logs in with the secrets that it expects, and quotes what it was given if they are wrong."""

    def __init__(self, url="tcp://me:hunter2@sim/a", api_key="KEY123", page="", max_tokens=5):
        if ":hunter2@" not in url or api_key != "KEY123" or "***" in page:
            raise ValueError(f"login failed with {url} and {api_key}")
        self.prize = 2 if url.endswith("/b") else 1

    def score(self, action):
        return self.prize


class TakesAnything(Doors):
    """Notes the arguments of the copy that was made last."""

    def __init__(self, **given):
        TakesAnything.given = given


class Costly(Doors):
    """Its second and third steps cost 1.5 each, and its reset reports a cost that is no step's."""

    def report(self):
        return {"cost": {0: 100, 2: 1.5, 3: 1.5}.get(self.round, 0)}


gym.register("Costly-v0", Costly, vector_entry_point=lambda num_envs: gym.vector.SyncVectorEnv([Costly] * num_envs))


class Improving(Doors):
    """A copy's nth episode returns n, whatever is played, except that its `lucky` one returns 1,000."""

    episodes = 0

    def __init__(self, lucky=None):
        self.lucky = lucky

    def score(self, action):
        self.episodes += self.round == 0
        return (1000 if self.episodes == self.lucky else self.episodes) * (self.round == 0)

    def report(self):
        return {"is_success": self.episodes > 20}


class Levers(Doors):
    def __init__(self, low, high):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))

    def score(self, action):
        return action[0]


class Heavy(Doors):
    """Each copy takes 40 MB."""

    def __init__(self):
        self.world = np.ones(5_000_000)


class Noisy(Doors):
    """Its frames do not compress."""

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return self.np_random.integers(256, size=(128, 128, 3), dtype=np.uint8)


def costly_pair():
    """Two agents play `Costly` side by side, and the second one's costs are double."""
    from pettingzoo import ParallelEnv

    class Pair(ParallelEnv):
        possible_agents = ("a", "b")
        metadata = {}  # noqa: RUF012
        render_mode = None

        def observation_space(self, agent):
            return Doors.observation_space

        def action_space(self, agent):
            return Doors.action_space

        def reset(self, seed=None, options=None):
            self.agents = list(self.possible_agents)
            self.game = Costly()
            return self.for_both(*self.game.reset(seed=seed))

        def step(self, actions):
            outcome = self.game.step(actions["a"])
            self.agents = [] if outcome[2] else self.agents
            return self.for_both(*outcome)

        def for_both(self, *outcome):
            *shared, info = outcome
            return *({"a": one, "b": one} for one in shared), {"a": info, "b": {"cost": 2 * info["cost"]}}

    return Pair()


def costly_turns():
    from pettingzoo.utils.conversions import parallel_to_aec

    return parallel_to_aec(costly_pair())
