"""A router port that schedules three traffic classes over one congested link."""

from collections import Counter, deque
from dataclasses import dataclass
from enum import IntEnum

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class TrafficClass(IntEnum):
    VOICE = 0
    VIDEO = 1
    BULK = 2


@dataclass
class Packet:
    size: int
    arrived: int


PROFILES = {
    TrafficClass.VOICE: {"rate": 1.5, "size": (80, 200), "deadline": 4, "value": 3.0},
    TrafficClass.VIDEO: {"rate": 1.2, "size": (600, 1400), "deadline": 15, "value": 2.0},
    TrafficClass.BULK: {"rate": 0.8, "size": (1400, 1500), "deadline": None, "value": 1.0},
}


class RouterPort(gym.Env):
    BUFFER_PACKETS = 32
    BYTES_PER_TICK = 3200

    def __init__(self):
        self.action_space = spaces.Discrete(len(TrafficClass))
        self.observation_space = spaces.Box(0.0, 1.0, (2 * len(TrafficClass),), np.float32)
        self.queues = {cls: deque() for cls in TrafficClass}
        self.stats = Counter()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        for queue in self.queues.values():
            queue.clear()
        self.stats.clear()
        self.now = 0
        self.bursting = False
        return self._telemetry(), {}

    def _telemetry(self):
        depth = [len(q) / self.BUFFER_PACKETS for q in self.queues.values()]
        age = [min((self.now - q[0].arrived) / 20, 1.0) if q else 0.0 for q in self.queues.values()]
        return np.asarray(depth + age, dtype=np.float32)

    def _arrivals(self):
        if self.np_random.random() < (0.2 if self.bursting else 0.05):
            self.bursting = not self.bursting
        for cls, profile in PROFILES.items():
            rate = profile["rate"] * (3 if self.bursting and cls is TrafficClass.VIDEO else 1)
            for _ in range(self.np_random.poisson(rate)):
                yield cls, Packet(int(self.np_random.integers(*profile["size"])), self.now)

    def step(self, action):
        reward = 0.0
        for cls, packet in self._arrivals():
            if len(self.queues[cls]) < self.BUFFER_PACKETS:
                self.queues[cls].append(packet)
            else:
                self.stats["dropped"] += 1
                reward -= PROFILES[cls]["value"]

        served = TrafficClass(action)
        queue, profile = self.queues[served], PROFILES[served]
        budget = self.BYTES_PER_TICK
        while queue and queue[0].size <= budget:
            packet = queue.popleft()
            budget -= packet.size
            if profile["deadline"] is not None and self.now - packet.arrived > profile["deadline"]:
                self.stats["late"] += 1
            else:
                self.stats[served.name.lower()] += 1
                reward += profile["value"]
        self.now += 1
        return self._telemetry(), reward / 10, False, self.now >= 200, dict(self.stats)


def make():
    return gym.wrappers.FrameStackObservation(RouterPort(), 3)
