"""Envs that do what machine code does not do by itself, most of them only after many steps."""

import logging
import random
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

CALLS = 0
VISITS = []
SETTINGS = {"pay": 1.0}
PAY = 1.0
STREAM = np.random.default_rng(0)


class Counter(gym.Env):
    """A subclass's `pay` gives the reward. `count` is of all steps, and an episode has ten."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=1):
        self.level = level
        self.count = 0
        self.begin()

    def begin(self):
        pass

    def pay(self, action):
        return float(self.level)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.count % 10, 0]), {}

    def step(self, action):
        self.count += 1
        reward = self.pay(action)
        info = {"level": self.level, "is_success": bool(action)}
        return np.float32([self.count % 10, self.np_random.random()]), reward, self.count % 10 == 0, False, info


class RarelyAFloat(Counter):
    def begin(self):
        self.stock = 3

    def pay(self, action):
        self.stock += 0.5 if self.count == 250 else action
        return self.stock // 2


class Outgrows(Counter):
    def begin(self):
        self.wealth = 1

    def pay(self, action):
        self.wealth = 3 * self.wealth + action
        return self.wealth % 7


class OutgrowsInPassing(Counter):
    def pay(self, action):
        return (self.count + (2**62 if self.count == 290 else 1)) * 4 % 7


class Wraps(Counter):
    def begin(self):
        self.bytes = np.zeros(2, np.uint8)
        self.big = np.int64(1)

    def pay(self, action):
        self.bytes += 7
        self.big = self.big * 6364136223846793005 + action
        return self.bytes[0] + self.big % 5


class TwoNames(Counter):
    def begin(self):
        self.grid = np.zeros((2, 3))
        self.same = self.grid
        self.column = self.grid[:, 1]
        self.rows = [[0]] * 2

    def pay(self, action):
        self.column += action
        self.rows[0][0] += 1
        if self.count % 7 == 0:
            self.same = self.grid.copy() if action else self.grid
        self.same[0, 0] += 1
        return self.grid.sum() + self.rows[1][0]


class Remembers(Counter):
    def begin(self):
        self.history = []

    def pay(self, action):
        self.history.append(
            {"count": self.count, "seen": np.full(1 + self.count % 40, action), "note": f"#{self.count}"}
        )
        return self.history[self.count // 2]["seen"].sum()


class Catches(Counter):
    def pay(self, action):
        try:
            return 1 / (self.count % self.level)
        except ZeroDivisionError:
            self.caught = "an error"
            return -1.0


class Warns(Counter):
    def pay(self, action):
        if self.count == 5:
            warnings.warn("the fifth step", stacklevel=1)
        return 0.0


class ChangesAGlobal(Counter):
    def pay(self, action):
        global CALLS
        CALLS += self.count == 10**6  # refused
        return 0.0


class ChangesAGlobalList(Counter):
    def pay(self, action):
        if self.count == 10**6:
            VISITS.append(action)  # refused
        return 0.0


class ChangesAGlobalByAnotherName(Counter):
    def pay(self, action):
        self.settings = SETTINGS if self.count == 10**6 else {"pay": 2.0}
        self.settings["pay"] += 1  # refused
        return 0.0


class ChangesItsClass(Counter):
    total = 0

    def pay(self, action):
        type(self).total += 1  # refused
        return 0.0


class ChangesAClassArray(Counter):
    totals = np.zeros(2)

    def pay(self, action):
        self.totals[action] += 1  # refused
        return 0.0


class Prints(Counter):
    def pay(self, action):
        if self.count == 10**6:
            print("a million steps")  # refused
        return 0.0


class PrintsIfAsked(Counter):
    def pay(self, action):
        if self.level > 1:
            print("a step")  # refused
        logging.getLogger("tricky").debug("step %d", self.count)
        return 0.0


class Writes(Counter):
    def pay(self, action):
        if self.count == 10**6:
            Path("log.txt").write_text("a million steps")  # refused
        return 0.0


class Recurses(Counter):
    def pay(self, action):
        return self.pay(action - 1) + self.pay(action - 1) if action else 0.0  # refused


class DrawsAgain(Counter):
    def pay(self, action):
        drawn = self.np_random.random()
        return self.pay(action) if drawn < 0.4 else drawn


class SharesWithOtherCopies(Counter):
    def begin(self):
        self.visits = VISITS

    def pay(self, action):
        self.visits.append(action)
        return float(len(self.visits))


class Fails(Counter):
    """`level` chooses the error, which comes at step 300."""

    def begin(self):
        self.items = [1, 2]
        self.array = np.zeros(2)
        self.table = {1: 2}

    def pay(self, action):
        late = int(self.count == 300)
        if late and self.level == 0:
            raise RuntimeError("the pump has broken")  # 0
        assert not (late and self.level == 1), "the tank is empty"  # 1
        share = 1.0 / (1 - late * (self.level == 2))  # 2
        item = self.items[1 + late * (self.level == 3)]  # 3
        self.array[-2 - late * (self.level == 4)] = 1  # 4
        return share + item + self.table[1 + late * (self.level == 5)]  # 5


class Tabled(Counter):
    def begin(self):
        self.table = pd.DataFrame({"pay": np.arange(20.0 * self.level) * self.level})
        self.scales = [0.5 * self.level] * (2 + self.level)

    def pay(self, action):
        return self.table.pay[self.count % len(self.table)] * self.scales[-1]


class HasASetter(Counter):
    @property
    def hardness(self):
        return self.level / 2

    @hardness.setter
    def hardness(self, value):
        self.level = 2 * value


class ReadsGlobals(Counter):
    def pay(self, action):
        return PAY + SETTINGS["pay"]


class DrawsGlobally(Counter):
    def pay(self, action):
        return np.random.rand() + np.random.randint(3) + random.gauss(0, 1) + random.choice([1, 2, 5])


class DrawsFromAModule(Counter):
    def pay(self, action):
        return STREAM.random()


class CallsOut(Counter):
    def begin(self):
        self.points = np.arange(12.0).reshape(3, 4) ** 2

    def pay(self, action):
        self.points[action, self.count % 4] += 1
        return sum(np.cov(self.points)[0, 1] for _ in range(self.level))


class TellsOnClosing(Counter):
    def close(self):
        Path("count.txt").write_text(str(self.count))


class Sleeps(Counter):
    def pay(self, action):
        time.sleep(0.001)
        return 1.0
