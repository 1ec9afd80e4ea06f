import gymnasium as gym


class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        return self.position, -1.0, self.position == 9, False, {}


gym.register("Corridor-v0", Corridor, max_episode_steps=100)
