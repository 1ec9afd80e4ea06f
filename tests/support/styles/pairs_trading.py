"""Trading the spread between two cointegrated stocks on daily closes."""

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

FEATURES = ["zscore", "ret_a", "ret_b", "vol"]


def synthetic_prices(days=1500, seed=7):
    rng = np.random.default_rng(seed)
    market = np.cumsum(rng.normal(0.0002, 0.01, days))
    gap = np.zeros(days)
    for t in range(1, days):
        gap[t] = 0.93 * gap[t - 1] + rng.normal(0, 0.008)
    index = pd.bdate_range("2016-01-04", periods=days)
    return pd.DataFrame({"a": 50 * np.exp(market + gap), "b": 80 * np.exp(market)}, index=index)


class PairsTradingEnv(gym.Env):
    def __init__(self, window=10, horizon=120, cost_bps=5):
        df = synthetic_prices()
        spread = np.log(df.a / df.b)
        df["zscore"] = (spread - spread.rolling(30).mean()) / spread.rolling(30).std()
        df["ret_a"] = df.a.pct_change() * 100
        df["ret_b"] = df.b.pct_change() * 100
        df["vol"] = df.ret_a.rolling(20).std()
        self.df = df.dropna()
        self.window = window
        self.horizon = horizon
        self.cost = cost_bps / 1e4
        self.action_space = spaces.Discrete(3)  # short, flat, long
        self.observation_space = spaces.Box(-np.inf, np.inf, (window * len(FEATURES) + 1,), np.float32)

    def _observe(self):
        frame = self.df[FEATURES].iloc[self.t - self.window + 1 : self.t + 1]
        return np.append(frame.values.flatten(), self.position).astype(np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start = int(self.np_random.integers(self.window, len(self.df) - self.horizon - 1))
        self.t = self.start
        self.position = 0
        self.equity = [10_000.0]
        self.trades = []
        return self._observe(), {}

    def step(self, action):
        target = int(action) - 1
        fee = 2 * self.cost * abs(target - self.position)
        if target != self.position:
            self.trades.append({"day": self.t, "side": target, "z": self.df["zscore"].iloc[self.t]})
        self.position = target
        self.t += 1

        row = self.df.iloc[self.t]
        pnl = self.position * (row["ret_a"] - row["ret_b"]) / 100 - fee
        self.equity.append(self.equity[-1] * (1 + pnl))
        drawdown = 1 - self.equity[-1] / max(self.equity)

        terminated = bool(drawdown > 0.15)
        truncated = self.t - self.start >= self.horizon
        info = {"equity": self.equity[-1], "n_trades": len(self.trades), "date": self.df.index[self.t]}
        if terminated or truncated:
            returns = np.diff(self.equity) / self.equity[:-1]
            info["sharpe"] = np.sqrt(252) * returns.mean() / (returns.std() + 1e-9)
        return self._observe(), float(100 * pnl), terminated, truncated, info


def make():
    return PairsTradingEnv()
