"""A greenhouse as a grower's engineer might first model it: a pandas table of weather, and an ODE in substeps."""

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

STEPS_A_DAY = 96


def weather(days: int = 365) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    time = pd.date_range("2024-01-01", periods=days * STEPS_A_DAY, freq="15min")
    hour = np.asarray(time.hour + time.minute / 60)
    clouds = rng.uniform(0.2, 1, days).repeat(STEPS_A_DAY)
    return pd.DataFrame(
        {
            "time": time,
            "outside": 8 + 5 * np.sin((hour - 9) * np.pi / 12) + rng.normal(0, 3, days).repeat(STEPS_A_DAY),
            "sun": 600 * clouds * np.clip(np.sin((hour - 6) * np.pi / 12), 0, 1),
            "tariff": 0.08 + 0.1 * (abs(hour - 18) < 3) + rng.uniform(0, 0.02, len(time)),
        }
    )


class Greenhouse(gym.Env):
    """An episode is a day. The crop grows in warmth and light, and heat is paid for at the hour's tariff."""

    observation_space = spaces.Dict(
        climate=spaces.Box(-np.inf, np.inf, (4,)),
        clock=spaces.Box(-1, 1, (2,)),
        tariffs=spaces.Box(0, 1, (6,)),
    )
    action_space = spaces.Box(np.float32([0, 0]), np.float32([8, 1]))  # kilowatts of heat, and how open the vents are

    def __init__(self, leak: float = 0.25, substeps: int = 15) -> None:
        self.table = weather()
        self.leak = leak
        self.substeps = substeps

    def observe(self) -> dict[str, np.ndarray]:
        now = self.table.iloc[self.row]
        angle = 2 * np.pi * self.tick / STEPS_A_DAY
        return {
            "climate": np.float32([*self.warmth, now.outside, now.sun / 100]),
            "clock": np.float32([np.sin(angle), np.cos(angle)]),
            "tariffs": self.table.tariff.iloc[self.row : self.row + 48 : 8].to_numpy(np.float32),
        }

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.row = STEPS_A_DAY * int(self.np_random.integers(len(self.table) // STEPS_A_DAY - 2))
        self.tick = 0
        self.warmth = np.array([17.0, 15.0]) + self.np_random.uniform(-1, 1)  # of the air and of the soil
        return self.observe(), {}

    def rates(self, warmth: np.ndarray, heat: float, vents: float, now: pd.Series) -> np.ndarray:
        from_soil = 0.9 * (warmth[1] - warmth[0])
        lost = (self.leak + 2 * vents) * (warmth[0] - now.outside)
        return np.array([heat + 0.01 * now.sun + from_soil - lost, -from_soil / 12])

    def step(self, action: np.ndarray) -> tuple:
        now = self.table.iloc[self.row]
        heat = float(action[0])
        vents = float(np.clip(action[1], 0.02, 1))
        for _ in range(self.substeps):
            self.warmth = self.warmth + 0.25 / self.substeps * self.rates(self.warmth, heat, vents, now)
        growth = (0.02 + now.sun / 2000) * np.exp(-(((self.warmth[0] - 21) / 5) ** 2))
        bill = 0.25 * heat * now.tariff
        self.row += 1
        self.tick += 1
        return self.observe(), growth - bill, self.tick == STEPS_A_DAY, False, {"bill": bill}
