"""A student deciding how to spend each part of the day in the two weeks before exams."""

import random

import gymnasium as gym
from gymnasium import spaces

subjects = ["math", "physics", "history"]
actions = ["study math", "study physics", "study history", "sleep", "coffee", "party"]


class ExamEnv(gym.Env):
    def __init__(self):
        super(ExamEnv, self).__init__()  # noqa: UP008
        self.action_space = spaces.Discrete(len(actions))
        self.observation_space = spaces.Tuple(
            (spaces.Discrete(15), spaces.Discrete(11), spaces.MultiDiscrete([11, 11, 11]))
        )
        self.episode = 0
        self.all_grades = []
        self.reset()

    def get_state(self):
        levels = []
        for s in subjects:
            levels.append(int(self.knowledge[s] // 10))
        return (self.day, self.energy, levels)

    def reset(self, seed=None, options=None):
        random.seed(seed)
        self.episode += 1
        self.day = 0
        self.time = "morning"
        self.energy = 8
        self.coffees = 0
        self.knowledge = {}
        for s in subjects:
            self.knowledge[s] = random.randint(0, 30)
        return self.get_state(), {}

    def step(self, action):
        what = actions[action]
        reward = 0
        done = False

        if what.startswith("study"):
            s = what.split()[1]
            self.knowledge[s] = min(100, self.knowledge[s] + self.energy * random.uniform(0.6, 1.4))
            self.energy -= 2
        elif what == "sleep":
            self.energy += 6 if self.time == "night" else 3
            self.coffees = 0
        elif what == "coffee":
            self.coffees += 1
            self.energy += 4 - self.coffees
        else:
            reward += 1  # fun
            self.energy -= 3
        self.energy = max(0, min(10, self.energy))

        if self.time == "morning":
            self.time = "afternoon"
        elif self.time == "afternoon":
            self.time = "night"
        else:
            self.time = "morning"
            self.day += 1
            for s in self.knowledge:
                self.knowledge[s] *= 0.98  # forgetting

        if self.day == 14:
            done = True
            grades = [round(k + random.gauss(0, 5)) for k in self.knowledge.values()]
            self.all_grades.append(grades)
            for g in grades:
                reward += g / 5 if g >= 50 else -10
        return self.get_state(), reward, done, False, {}


def make():
    env = ExamEnv()
    return env
