"""A dinghy sailing round three marks in a shifting wind."""

from bisect import bisect_right
from math import atan2, cos, degrees, hypot, pi, radians, sin

import gymnasium
import numpy

# true wind angle in degrees, boat speed as a fraction of wind speed
POLAR = [(0, 0.0), (30, 0.05), (45, 0.42), (90, 0.6), (120, 0.63), (150, 0.5), (180, 0.4)]
ANGLES = [a for a, _ in POLAR]
MARKS = [(0, 150), (-90, 70), (0, 0)]
DT = 2.0


def wrap(a):
    while a > pi:
        a -= 2 * pi
    while a < -pi:
        a += 2 * pi
    return a


def polar(twa):
    i = min(bisect_right(ANGLES, twa), len(POLAR) - 1)
    (a0, s0), (a1, s1) = POLAR[i - 1], POLAR[i]
    return s0 + (s1 - s0) * (twa - a0) / (a1 - a0)


class Sail(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(5, start=-2)
    observation_space = gymnasium.spaces.Box(-20, 20, (6,), float)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = self.v = 0
        self.hdg = radians(self.np_random.choice([-50, 50]))
        self.wind_dir, self.wind = 0, self.np_random.uniform(4, 8)
        self.to_go = list(MARKS)
        self.t = 0
        return self.instruments(), {}

    def mark(self):
        mx, my = self.to_go[0] if self.to_go else MARKS[-1]
        return hypot(mx - self.x, my - self.y), wrap(atan2(mx - self.x, my - self.y) - self.hdg)

    def instruments(self):
        dist, brg = self.mark()
        return numpy.array([dist / 200, sin(brg), cos(brg), wrap(self.wind_dir - self.hdg), self.v, self.wind])

    def step(self, helm):
        d0 = self.mark()[0]
        self.wind_dir += -0.05 * self.wind_dir + 0.04 * self.np_random.standard_normal()
        old = wrap(self.wind_dir - self.hdg)
        self.hdg = wrap(self.hdg + radians(12) * helm)
        twa = wrap(self.wind_dir - self.hdg)
        if old * twa < 0:
            self.v *= 0.6  # tack or gybe
        self.v += 0.3 * (self.wind * polar(abs(degrees(twa))) - self.v)
        self.x += self.v * DT * sin(self.hdg)
        self.y += self.v * DT * cos(self.hdg)
        self.t += DT

        r = (d0 - (d := self.mark()[0])) / 20 - 0.02
        if d < 12:
            del self.to_go[0]
            r += 5
        lost = max(abs(self.x), abs(self.y)) > 400
        return self.instruments(), r, lost or not self.to_go, self.t >= 600, {"tack": "stbd" if twa > 0 else "port"}


def make():
    return Sail()
