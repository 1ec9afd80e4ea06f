"""A gantry crane moving a hanging load to a set point without leaving it swinging."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np


@dataclass(frozen=True)
class CraneParameters:
    trolley_mass: float = 8.0  # kg
    cable_length: float = 1.5  # m
    rail_friction: float = 2.0  # N s / m
    max_force: float = 40.0  # N
    rail_half_length: float = 4.0  # m
    gravity: float = 9.81
    dt: float = 0.05


def rk4(f, x, u, h):
    k1 = f(x, u)
    k2 = f(x + h / 2 * k1, u)
    k3 = f(x + h / 2 * k2, u)
    k4 = f(x + h * k3, u)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


class GantryCrane(gym.Env):
    Q = np.diag([1.0, 4.0, 0.1, 0.5])
    R = 1e-4

    def __init__(self, params: CraneParameters | None = None):
        self.p = params or CraneParameters()
        self.action_space = gym.spaces.Box(-self.p.max_force, self.p.max_force, (1,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.x = None

    @property
    def error(self):
        return self.x - np.array([self.setpoint, 0, 0, 0])

    def dynamics(self, x, force):
        _, theta, v, omega = x
        m, length = self.load_mass, self.p.cable_length
        s, c = np.sin(theta), np.cos(theta)
        mass_matrix = np.array([[self.p.trolley_mass + m, m * length * c], [m * length * c, m * length**2]])
        rhs = np.array([force - self.p.rail_friction * v + m * length * omega**2 * s, -m * self.p.gravity * length * s])
        return np.concatenate([x[2:], np.linalg.solve(mass_matrix, rhs)])

    def measure(self):
        return self.error + self.np_random.normal(0.0, [1e-3, 2e-3, 1e-2, 1e-2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        self.load_mass = self.np_random.uniform(1.0, 5.0)
        self.setpoint = options.get("setpoint", self.np_random.uniform(-2.5, 2.5))
        self.x = np.zeros(4)
        return self.measure(), {"load_mass": self.load_mass}

    def step(self, action):
        force = float(np.clip(action, self.action_space.low, self.action_space.high)[0])
        self.x = rk4(self.dynamics, self.x, force, self.p.dt)
        e = self.error
        cost = (e @ self.Q @ e + self.R * force**2) * self.p.dt
        off_rail = abs(self.x[0]) > self.p.rail_half_length
        settled = np.allclose(e, 0, atol=0.03)
        reward = -cost - 50 * off_rail + 10 * settled
        return self.measure(), float(reward), bool(off_rail or settled), False, {"is_success": settled}


def make():
    env = gym.wrappers.RescaleAction(GantryCrane(), np.float32(-1), np.float32(1))
    return gym.wrappers.TimeLimit(env, max_episode_steps=300)
