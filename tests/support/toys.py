"""Small envs whose right answers are known. Use them as `env.id=toys:NAME-v0`."""

import os
import random
import re
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Constant(gym.Env):
    """The same observation and reward for ever, or until `ends_after` sets both flags."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reward=1.0, ends_after=None):
        self.reward, self.ends_after = reward, ends_after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.ones(1, np.float32), self.reward, self.t == self.ends_after, self.t == self.ends_after, {}


class Counting(gym.Env):
    """Observes (episode, step) in one array that it keeps changing. Episodes take 3 steps, and every other
    one is truncated."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.state = np.array([-1, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = self.state[0] + 1, 0
        return self.state, {}

    def step(self, action):
        self.state[1] += 1
        over, odd = self.state[1] == 3, self.state[0] % 2 == 1
        return self.state, float(self.state[1] + 10 * action), bool(over and not odd), bool(over and odd), {}


def counting_vector(num_envs, **_):
    return gym.vector.SyncVectorEnv([Counting] * num_envs, copy=False)


class Bandit(gym.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(3)
    PAYOUTS = (0.0, 1.0, 4.0)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.PAYOUTS[action], True, False, {}


class Lucky(gym.Env):
    """One step, which pays `scale` times the sum of `bonus`, the action and noise."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, bonus=0.0, scale=1.0, note=None):
        self.bonus, self.scale = bonus, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.scale * (self.bonus + action + self.np_random.normal()), True, False, {}


class VeryLucky(Lucky):
    def __init__(self, bonus=0.0):
        super().__init__(bonus, scale=1000.0)


class Recall(gym.Env):
    """Pays for repeating, some steps later, the cue that it showed first: as a choice, or as a number's sign."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, delay=3, box=False):
        self.delay = delay
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.delay
        return np.zeros(1, np.float32), float(over and np.all((action > 0) == self.cue)), over, False, {}


class Echo(gym.Env):
    """Pays for answering an offset observation with the matching offset action."""

    observation_space = spaces.MultiDiscrete([3, 2], start=[-1, 7])
    action_space = spaces.MultiDiscrete([3, 2], start=[10, -5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers([3, 2])
        return self.shown + self.observation_space.start, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.mean(action - self.action_space.start == self.shown))
        return self.observation_space.start, reward, True, False, {}


class Chain(gym.Env):
    """Four places in a row. Going right from the last pays 1 and ends it. A time limit cuts it short after 6 steps."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = int(self.np_random.integers(4)), 0
        return self.place, {}

    def step(self, action):
        place, self.t = self.place + (1 if action else -1), self.t + 1
        self.place = min(max(place, 0), 3)
        return self.place, float(place == 4), place == 4, self.t == 6, {}


class Aim(gym.Env):
    """Three steps, each of which pays 1 less the squared distance of the action from 3 plus what it shows."""

    observation_space, action_space = spaces.Box(-1, 3, (2,)), spaces.Box(1, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.uniform(-1, 1), 0])
        return self.seen, {}

    def step(self, action):
        reward = 1 - float(action[0] - 3 - self.seen[0]) ** 2
        self.seen = np.float32([self.np_random.uniform(-1, 1), self.seen[1] + 1])
        return self.seen, reward, self.seen[1] == 3, False, {}


def _image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


OBSERVATIONS = {
    "vector": spaces.Box(-5, 5, (3,)),
    "scalar": spaces.Box(-5, 5, (), np.float64),
    "matrix": spaces.Box(-9, 9, (3, 4), np.int16),
    "discrete": spaces.Discrete(4, start=-2),
    "binary": spaces.MultiBinary([2, 3]),
    "nested": spaces.Dict(
        a=spaces.Box(0, 100, (2,)),
        b=spaces.Dict(
            c=spaces.Discrete(3, start=1), d=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)])
        ),
    ),
    "channels_first": _image(3, 40, 36),
    "channels_last": _image(40, 36, 3),
    "grey": _image(36, 36),
    "frames": _image(2, 36, 36, 3),
    "grid": spaces.Box(0, 1, (5, 5, 7)),
    "mixed": spaces.Dict(camera=_image(36, 36, 1), state=spaces.Box(-1, 1, (2,))),
    "masked": spaces.Dict(observation=spaces.Box(-1, 1, (2,)), action_mask=spaces.MultiBinary(5)),
    "board": spaces.Box(0, 1, (6, 7, 20)),
    "text": spaces.Dict(inner=spaces.Dict(mission=spaces.Text(5))),
    "graph": spaces.Tuple([spaces.Discrete(2), spaces.Graph(spaces.Discrete(2), None)]),
    "sequence": spaces.Dict(log=spaces.Sequence(spaces.Discrete(2))),
}
ACTIONS = {
    "discrete": spaces.Discrete(5, start=3),
    "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
    "binary": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([2, -np.inf, 0, -np.inf]), np.float32([2.5, np.inf, np.inf, -3])),
    "scaled": spaces.Box(np.float32([[2, -30]]), np.float32([[6, 10]])),
    "whole": spaces.Box(-3, 8, (2,), np.int32),
    "dict": spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Text(3)])),
}


class Shapes(gym.Env):
    """Random observations from any space. It accepts only legal actions."""

    def __init__(self, obs="vector", act="discrete"):
        import copy

        self.observation_space, self.action_space = copy.deepcopy(OBSERVATIONS[obs]), ACTIONS[act]

    def _observe(self):
        self.last = self.observation_space.sample()
        if isinstance(self.last, dict) and "action_mask" in self.last:
            self.last["action_mask"][[self.t % 2, 2 + self.t % 3]] = 1
        return self.last

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action) and np.isfinite(action).all(), action
        if isinstance(self.last, dict) and "action_mask" in self.last:
            offsets = np.ravel(action - self.action_space.start) + np.array([0, 2])[: np.size(action)]
            assert self.last["action_mask"][offsets].all()
        self.t += 1
        return self._observe(), float(np.sum(action)), self.t == 5, False, {}


class Trouble(gym.Wrapper):
    """Misbehaves at its `at`th step. With `once`, only the first env to create that file does.

    Envs in the process `spare` behave.
    """

    def __init__(self, env, what, at=20, once=None, seconds=0.0, spare=None):
        super().__init__(env)
        at = -1 if spare == os.getpid() else at
        self.what, self.at, self.once, self.seconds, self.t = what, at, once, seconds, 0

    def _my_turn(self):
        try:
            return self.once is None or Path(self.once).touch(exist_ok=False) is None
        except FileExistsError:
            return False

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.t += 1
        if self.t == self.at and self._my_turn():
            if self.what == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.what == "die":
                os._exit(3)
            if self.what == "freeze":
                time.sleep(3600)
            if self.what == "hold_gil":
                re.match(r"(a+)+$", "a" * 100 + "b")
            obs = obs * np.nan if self.what == "nan_obs" else obs
            reward = np.inf if self.what == "inf_reward" else reward
            self.slow = True
        if self.what == "slow" and getattr(self, "slow", False):
            time.sleep(self.seconds)
        if self.what == "jitter":
            time.sleep(random.SystemRandom().random() ** 8 * self.seconds)
        return obs, reward, *rest


def trouble(what, **keys):
    """The override that wraps the env in `Trouble`."""
    listed = "".join(f",{key}:{value}" for key, value in keys.items())
    return f"env.wrappers=[{{_target_:'toys:Trouble',what:{what}{listed}}}]"


class Moved(gym.Wrapper):
    """Stretches observations and rewards, and shifts the observations."""

    def __init__(self, env, shift, stretch):
        super().__init__(env)
        self.shift, self.stretch = shift, stretch
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return obs * self.stretch + self.shift, info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs * self.stretch + self.shift, reward * self.stretch, *rest


class Keyed(gym.ObservationWrapper):
    def __init__(self, env, key):
        super().__init__(env)
        self.key, self.observation_space = key, spaces.Dict({key: env.observation_space})

    def observation(self, observation):
        return {self.key: observation}


class Logged(gym.Wrapper):
    """Writes a line to `path` when it opens and when it closes."""

    def __init__(self, env, path):
        super().__init__(env)
        self.path = Path(path)
        self._log("open")

    def _log(self, word):
        with self.path.open("a") as file:
            print(word, os.getpid(), file=file)

    def close(self):
        self._log("close")


for env in (Constant, Bandit, Recall, Echo, Shapes):
    gym.register(f"{env.__name__}-v0", f"toys:{env.__name__}")
gym.register("Counting-v0", "toys:Counting", vector_entry_point="toys:counting_vector")


class Risk(gym.Env):
    """One choice. Action 0 pays 0.5. Action 1 pays 1, but now and then a penalty makes that -0.5 on average."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, chance=0.05, scale=1.0):
        self.chance = chance
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        risky = 1 - 1.5 / self.chance * (self.np_random.random() < self.chance)
        return np.ones(1, np.float32), self.scale * (risky if action > 0 else 0.5), True, False, {}


class SmoothRisk(Risk):
    """The risk is taken by any positive action."""

    action_space = spaces.Box(-1, 1, (1,))


class Marked(Lucky):
    """It pays for the token X, and cannot be made without its token."""

    def __init__(self, start_token=None, api_key=None, url=None):
        assert "***" not in (start_token, api_key)
        super().__init__(bonus=10.0 * (start_token == "X" or api_key == "first-key"))


class Fragile(Lucky):
    """Its `fate` is to `diverge` or to `die` at its sixth step. With `once`, it dies only until that file is there."""

    def __init__(self, bonus=0.0, fate=None, once=None):
        super().__init__(bonus)
        self.fate = fate
        self.once = once
        self.steps = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == 6 and self.fate == "die" and not (self.once and Path(self.once).exists()):
            Path(self.once or "died").touch()
            raise MemoryError("the machine is full")
        return obs, np.nan if self.steps == 6 and self.fate == "diverge" else reward, *rest


class Throttle(gym.Env):
    """Ten steps, in which each of two throttles pays `2a - a*a` and burns `a * unit`. The best is to share a budget."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Box(0, 1, (2,))

    def __init__(self, unit=1.0, slope=1.0):
        self.unit = unit
        self.slope = slope

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.bonus = (options or {}).get("bonus", 0.0) + 0.01 * self.np_random.random()
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"fuel": float(action[0]) * self.unit, "wear": float(action[1]) * self.unit, "time": self.time}
        reward = self.slope * float((2 * action - action * action).sum()) + self.bonus
        return np.float32([self.time]), reward, self.time == 10, False, info


def half_open(obs):
    return (0.5, 0.5)


class Opening:
    """It opens the first throttle by a tenth at each step."""

    def reset(self):
        self.level = 0.0

    def act(self, obs):
        self.level += 0.1
        return np.array([self.level, 0])
