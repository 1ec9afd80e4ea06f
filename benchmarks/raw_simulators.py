"""Small simulators as people first write them, each with a controller `best` that is optimal or very near it.

With `levels`, an env takes that many evenly spaced actions in place of a Box.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Simulator(gym.Env):
    sensors = 1
    bounds = (-1.0, 1.0)
    length = 200

    def __init__(self, levels: int | None = None, reward_unit: float = 1.0) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.sensors,), np.float64)
        self.action_space = spaces.Discrete(levels) if levels else spaces.Box(*self.bounds, (1,))
        self.options = np.linspace(*self.bounds, levels).tolist() if levels else None
        self.reward_unit = reward_unit

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return np.array(self.observe()), {}

    def step(self, action: np.ndarray | int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.advance(self.options[action] if self.options else float(action[0]))
        self.time += 1
        return np.array(self.observe()), reward * self.reward_unit, self.length == 1, self.time == self.length, {}

    def best_action(self) -> np.ndarray | int:
        wanted = float(np.clip(self.best(), *self.bounds))
        return int(np.abs(np.subtract(self.options, wanted)).argmin()) if self.options else np.array([wanted])

    def begin(self) -> None:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: float) -> float:
        raise NotImplementedError

    def best(self) -> float:
        raise NotImplementedError


class Reactor(Simulator):
    """An unstable plant with a quadratic cost. Left alone, its state passes 1e6. The best controller is LQR's."""

    bounds = (-2.0, 2.0)

    def begin(self) -> None:
        self.excess = self.np_random.uniform(-2, 2)

    def observe(self) -> list[float]:
        return [self.excess]

    def advance(self, action: float) -> float:
        cost = self.excess**2 + 0.5 * action**2
        self.excess = 1.07 * self.excess + action + 0.1 * self.np_random.standard_normal()
        return -cost

    def best(self) -> float:
        return -0.793 * self.excess


class Cart(Simulator):
    """A double integrator with no walls and a quadratic cost. The best controller is LQR's."""

    sensors = 2

    def begin(self) -> None:
        self.place, self.speed = self.np_random.uniform(-1, 1, 2).tolist()

    def observe(self) -> list[float]:
        return [self.place, self.speed]

    def advance(self, action: float) -> float:
        cost = self.place**2 + 0.1 * self.speed**2 + 0.01 * action**2
        self.place += 0.1 * self.speed
        self.speed += 0.1 * action
        return -cost

    def best(self) -> float:
        return -7.6 * self.place - 5.0 * self.speed


class Warehouse(Simulator):
    """Orders of up to 5,000 take two days, and a day's demand is about 800. The best rule orders up to a level."""

    sensors = 3
    bounds = (0.0, 5000.0)
    length = 120

    def begin(self) -> None:
        self.stock = 500.0
        self.ordered = [800.0, 800.0]

    def observe(self) -> list[float]:
        return [self.stock, *self.ordered]

    def advance(self, action: float) -> float:
        self.stock += self.ordered.pop(0) - self.np_random.gamma(16, 50)
        self.ordered.append(action)
        return -max(0.2 * self.stock, -1.8 * self.stock)

    def best(self) -> float:
        return 2850 - self.stock - sum(self.ordered)


class Stage(Simulator):
    """A piezo stage follows a mark. Its place is in metres, the mark's in microns, and one sensor never changes."""

    sensors = 3
    bounds = (-0.001, 0.002)  # millimetres in a step
    length = 50

    def begin(self) -> None:
        self.place, self.mark = self.np_random.uniform(-5, 5, 2).tolist()

    def observe(self) -> list[float]:
        return [self.place * 1e-6, self.mark, 101_325.0]

    def advance(self, action: float) -> float:
        self.place = min(10.0, max(-10.0, self.place + 1000 * action))
        return -abs(self.place - self.mark)

    def best(self) -> float:
        return (self.mark - self.place) / 1000


class Press(Simulator):
    """Running faster pays more. But past half speed, a hot press breaks one time in a hundred, at a great cost."""

    bounds = (0.0, 1.0)
    length = 100

    def begin(self) -> None:
        self.hot = self.np_random.random() < 0.5

    def observe(self) -> list[float]:
        return [90.0 if self.hot else 20.0]

    def advance(self, action: float) -> float:
        breaks = self.hot and self.np_random.random() < 0.02 * (action - 0.5)
        self.begin()
        return action - 1000.0 * breaks

    def best(self) -> float:
        return 0.5 if self.hot else 1.0


class Quote(Simulator):
    """One price for each customer, and then the episode is over."""

    bounds = (0.0, 5000.0)
    length = 1

    def begin(self) -> None:
        self.budget = self.np_random.uniform(1000, 8000)

    def observe(self) -> list[float]:
        return [self.budget]

    def advance(self, action: float) -> float:
        return action * (1 - action / self.budget)

    def best(self) -> float:
        return self.budget / 2


class Room(Simulator):
    """A heater of 5,000 W holds a room at 294 K for 5,000 steps, while the weather drifts."""

    sensors = 2
    bounds = (0.0, 5000.0)
    length = 5000

    def begin(self) -> None:
        self.inside = self.np_random.uniform(288, 298)
        self.outside = self.np_random.uniform(270, 290)

    def observe(self) -> list[float]:
        return [self.inside, self.outside]

    def advance(self, action: float) -> float:
        self.inside += 0.02 * (self.outside - self.inside) + action / 5000
        self.outside += 0.002 * (280 - self.outside) + 0.2 * self.np_random.standard_normal()
        return -((self.inside - 294) ** 2)

    def best(self) -> float:
        return 5000 * (294 - self.inside - 0.02 * (self.outside - self.inside))
