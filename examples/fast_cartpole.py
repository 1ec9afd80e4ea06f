"""A vector env of your own whose step is compiled: `pronk env.id=fast_cartpole:FastCartPole`.

It is the pole on a cart of Barto, Sutton and Anderson (1983), with the constants and limits of `CartPole-v1`.
"""

import math

import gymnasium as gym
import numba
import numpy as np

GRAVITY, CART_MASS, POLE_MASS, HALF_POLE, FORCE, SECONDS = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
EDGE, FALLEN, LONGEST = 2.4, math.radians(12), 500


@numba.njit(nogil=True, cache=True)
def advance(states, ages, actions, starts, rewards, terminated, truncated):
    """An env that ended at the last step takes its new start, and ignores its action."""
    mass = CART_MASS + POLE_MASS
    for i in range(len(states)):
        if terminated[i] or truncated[i]:
            states[i], ages[i], rewards[i], terminated[i], truncated[i] = starts[i], 0, 0, False, False
            continue
        x, speed, angle, spin = states[i]
        sin, cos = math.sin(angle), math.cos(angle)
        push = ((FORCE if actions[i] else -FORCE) + POLE_MASS * HALF_POLE * spin**2 * sin) / mass
        torque = (GRAVITY * sin - cos * push) / (HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / mass))
        thrust = push - POLE_MASS * HALF_POLE * torque * cos / mass
        states[i] = x + SECONDS * speed, speed + SECONDS * thrust, angle + SECONDS * spin, spin + SECONDS * torque
        ages[i], rewards[i] = ages[i] + 1, 1
        terminated[i], truncated[i] = abs(states[i, 0]) > EDGE or abs(states[i, 2]) > FALLEN, ages[i] >= LONGEST


class FastCartPole(gym.vector.VectorEnv):
    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        bounds = np.array([2 * EDGE, np.inf, 2 * FALLEN, np.inf], np.float32)
        self.single_observation_space, self.single_action_space = (
            gym.spaces.Box(-bounds, bounds),
            gym.spaces.Discrete(2),
        )
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.states, self.ages = self.draw_starts(), np.zeros(self.num_envs, int)
        self.outcome = np.zeros(self.num_envs, np.float32), *np.zeros((2, self.num_envs), bool)
        return self.states.astype(np.float32), {}

    def step(self, actions):
        advance(self.states, self.ages, actions, self.draw_starts(), *self.outcome)
        return self.states.astype(np.float32), *(array.copy() for array in self.outcome), {}

    def draw_starts(self):
        return self.np_random.uniform(-0.05, 0.05, (self.num_envs, 4))
