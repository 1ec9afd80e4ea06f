"""Three envs written again by hand in Numba, each as a function that steps many copies and resets those that ended."""

import numba
import numpy as np

from greenhouse import STEPS_A_DAY


@numba.njit(nogil=True)
def greenhouse(table: np.ndarray, state: np.ndarray, actions: np.ndarray, obs: np.ndarray, rewards: np.ndarray) -> None:
    """Step each row of `state`, which has the table's row, the tick and the two temperatures."""
    for env in range(len(state)):
        row = int(state[env, 0])
        tick = state[env, 1]
        air = state[env, 2]
        soil = state[env, 3]
        if tick == STEPS_A_DAY:
            row = STEPS_A_DAY * np.random.randint(len(table) // STEPS_A_DAY - 2)
            tick = 0.0
            air = 17.0 + np.random.uniform(-1, 1)
            soil = air - 2
            rewards[env] = 0
        else:
            heat = actions[env, 0]
            vents = min(max(actions[env, 1], 0.02), 1)
            for _ in range(15):
                from_soil = 0.9 * (soil - air)
                lost = (0.25 + 2 * vents) * (air - table[row, 0])
                air += 0.25 / 15 * (heat + 0.01 * table[row, 1] + from_soil - lost)
                soil += 0.25 / 15 * (-from_soil / 12)
            growth = (0.02 + table[row, 1] / 2000) * np.exp(-(((air - 21) / 5) ** 2))
            rewards[env] = growth - 0.25 * heat * table[row, 2]
            row += 1
            tick += 1
        state[env, 0] = row
        state[env, 1] = tick
        state[env, 2] = obs[env, 0] = air
        state[env, 3] = obs[env, 1] = soil
        obs[env, 2] = table[row, 0]
        obs[env, 3] = table[row, 1] / 100
        obs[env, 4] = np.sin(2 * np.pi * tick / STEPS_A_DAY)
        obs[env, 5] = np.cos(2 * np.pi * tick / STEPS_A_DAY)
        for ahead in range(6):
            obs[env, 6 + ahead] = table[row + 8 * ahead, 2]


@numba.njit(nogil=True)
def pendulum(_: np.ndarray, state: np.ndarray, actions: np.ndarray, obs: np.ndarray, rewards: np.ndarray) -> None:
    """A row of `state` has the angle, its rate and the episode's steps."""
    for env in range(len(state)):
        if state[env, 2] == 200:
            state[env, 0] = np.random.uniform(-np.pi, np.pi)
            state[env, 1] = np.random.uniform(-1, 1)
            state[env, 2] = 0
            rewards[env] = 0
        else:
            angle = state[env, 0]
            rate = state[env, 1]
            torque = min(max(actions[env, 0], -2), 2)
            rewards[env] = -(((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * rate**2 + 0.001 * torque**2)
            state[env, 1] = min(max(rate + (15 * np.sin(angle) + 3 * torque) * 0.05, -8), 8)
            state[env, 0] = angle + state[env, 1] * 0.05
            state[env, 2] += 1
        obs[env, 0] = np.cos(state[env, 0])
        obs[env, 1] = np.sin(state[env, 0])
        obs[env, 2] = state[env, 1]


@numba.njit(nogil=True)
def cartpole(_: np.ndarray, state: np.ndarray, actions: np.ndarray, obs: np.ndarray, rewards: np.ndarray) -> None:
    """A row of `state` has the observation, and then the episode's steps."""
    for env in range(len(state)):
        place = state[env, 0]
        speed = state[env, 1]
        angle = state[env, 2]
        rate = state[env, 3]
        if abs(place) > 2.4 or abs(angle) > 0.2094 or state[env, 4] == 500:
            for at in range(4):
                state[env, at] = np.random.uniform(-0.05, 0.05)
            state[env, 4] = 0
            rewards[env] = 0
        else:
            cosine = np.cos(angle)
            sine = np.sin(angle)
            push = (20.0 * actions[env] - 10 + 0.05 * rate**2 * sine) / 1.1
            turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
            state[env, 0] = place + 0.02 * speed
            state[env, 1] = speed + 0.02 * (push - 0.05 * turn * cosine / 1.1)
            state[env, 2] = angle + 0.02 * rate
            state[env, 3] = rate + 0.02 * turn
            state[env, 4] += 1
            rewards[env] = 1
        for at in range(4):
            obs[env, at] = state[env, at]
