"""A tiny roguelike: find the key, dodge or fight the goblins, and reach the stairs."""

import random

import gymnasium as gym
import numpy as np

LEVEL = """
###########
#@..#...g.#
#.#.#.###.#
#.#...#k..#
#.###.###.#
#..!..g...#
#.#####+###
#..$#..$.>#
###########
"""
DIRS = {0: (-1, 0), 1: (0, 1), 2: (1, 0), 3: (0, -1)}
TILES = ".#k+!$>g"


class Dungeon(gym.Env):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self):
        self.action_space = gym.spaces.Discrete(5)
        self.observation_space = gym.spaces.Box(0, 10, (27,), np.int64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            random.seed(seed)
        self.map = [list(line) for line in LEVEL.strip().split("\n")]
        self.goblins = []
        for y, line in enumerate(self.map):
            for x, ch in enumerate(line):
                if ch == "@":
                    self.pos = (y, x)
                if ch == "g":
                    self.goblins.append({"pos": (y, x), "hp": 3})
                if ch in "@g":
                    line[x] = "."
        self.hp = 10
        self.bag = []
        self.seen = {self.pos}
        self.turn = 0
        return self.look(), {}

    def goblin_at(self, pos):
        for g in self.goblins:
            if g["pos"] == pos:
                return g
        return None

    def look(self):
        out = []
        for y in range(self.pos[0] - 2, self.pos[0] + 3):
            for x in range(self.pos[1] - 2, self.pos[1] + 3):
                ch = self.map[y][x] if 0 <= y < len(self.map) and 0 <= x < len(self.map[0]) else "#"
                out.append(TILES.index("g" if self.goblin_at((y, x)) else ch))
        return np.array([*out, max(self.hp, 0), "key" in self.bag])

    def step(self, action):
        self.turn += 1
        reward, msg = -0.01, ""
        if action == 4:
            if "potion" in self.bag:
                self.bag.remove("potion")
                self.hp = min(10, self.hp + 5)
        else:
            dy, dx = DIRS[int(action)]
            y, x = self.pos[0] + dy, self.pos[1] + dx
            tile, g = self.map[y][x], self.goblin_at((y, x))
            if g:
                dmg = random.randint(1, 3)
                g["hp"] -= dmg
                msg = f"You hit the goblin for {dmg}."
                if g["hp"] <= 0:
                    self.goblins.remove(g)
                    reward += 1
            elif tile == "#" or (tile == "+" and "key" not in self.bag):
                msg = "Ouch."
            else:
                self.pos = (y, x)
                if tile in "k!$":
                    self.bag.append({"k": "key", "!": "potion", "$": "gold"}[tile])
                    self.map[y][x] = "."
                    reward += 0.5
        if self.pos not in self.seen:
            self.seen.add(self.pos)
            reward += 0.05
        for g in self.goblins:
            y, x = g["pos"]
            around = [(y + a, x + b) for a, b in DIRS.values() if self.map[y + a][x + b] not in "#+"]
            if self.pos in around:
                self.hp -= random.choice([0, 1, 1, 2])
            else:
                g["pos"] = random.choice(around)
        won = self.map[self.pos[0]][self.pos[1]] == ">"
        reward += 10 if won else -3 if self.hp <= 0 else 0
        return self.look(), reward, won or self.hp <= 0, self.turn >= 250, {"message": msg}

    def render(self):
        return "\n".join("".join(row) for row in self.map)


make = Dungeon
