"""Small envs are written at random from the constructs that compile, and whole episodes are compared with Python's."""

import importlib
import random
import textwrap
from pathlib import Path

import pytest

from both_ways import both_ways

TEMPLATE = """
import math
from collections import deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

LIMITS = {{"low": -3, "high": 4.5}}
STEPS = (1, -2, 5)


@dataclass
class Part:
    size: float = 1
    count: int = 0

    @property
    def both(self):
        return self.size + self.count


def tame(value):
    if not -50 < value < 50:
        return 7
    return value


class Made(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.a, self.b, self.c, self.n = 1, 0.5, np.float32(0.25), 2
        self.maybe = None
        self.items = [1, 2.5]
        self.recent = deque([0], maxlen=3)
        self.reals = self.np_random.uniform(-1, 1, 4)
        self.wholes = np.arange(6, dtype=np.int16).reshape(2, 3)
        self.view = self.reals[1:]
        self.table = {{"x": 1, "y": 2.0}}
        self.counts = {{}}
        self.part = Part()
        self.time = 0
        return self.observe(), {{}}

    def observe(self):
        return np.array([self.a, self.b, self.c, self.n, *self.reals])

    def step(self, action):
        local = 0
{body}
        self.time += 1
        return self.observe(), {reward}, self.time == 12, bool({condition}) and self.time > 6, {{}}
"""
TARGETS = ["self.a", "self.b", "self.c", "local", "self.part.size", 'self.table["x"]', "self.items[-1]", "self.view[0]"]
NUMBERS = [
    *TARGETS,
    "2", "0.75", "-1.5", "True", "np.float32(1.5)", 'LIMITS["high"]', "self.part.both", "self.np_random.normal()",
    "sum(self.recent)", "max(self.items)", "self.reals.sum()", "self.reals[{whole} % 4]", "float(self.reals.max())",
    "(0 if self.maybe is None else self.maybe)", "sum(self.table.values())", "self.counts.get({whole} % 3, 0.5)",
    "({number} + {number})", "({number} - {whole})", "({number} * {number})", "({number} / 4)", "({number} // 2)",
    "({number} % 3)", "(-({number} + 0))", "abs({number})", "min({number}, {number})", "max({number}, {whole})",
    "({number} if {condition} else {number})", "({number} or {number})", "np.clip({number} + 0, -2, 2.5)",
    "math.sqrt(abs({number}))", "round({number} * 1.0, 1)", "np.sign({number} + 0)", "{array}[1]", "{array}.mean()",
    "sum(one * {whole} for one in self.items if one > 0)", "sorted([{number}, {number}, 1])[1]", "{whole}",
]  # fmt: skip
WHOLES = [
    "action", "self.n", "3", "self.time", "len(self.items)", "int(self.np_random.integers(5))", "STEPS[action]",
    "int(self.wholes[1, action])", "int(tame({number}))", "({whole} + {whole})", "({whole} * -2)", "({whole} // 2)",
    "({whole} % 5)", "({whole} & 6)", "math.floor(tame({number}))", "int(np.argmax({array}))", "int({condition})",
]  # fmt: skip
CONDITIONS = [
    "action == 1", "self.maybe is None", "self.np_random.random() < 0.5", "{number} < {number}", "{whole} != {whole}",
    "-1 <= {number} < 2", "({condition} and {condition})", "(not {condition} or {condition})", "{whole} in self.recent",
    "({array} > 0).any()", "{whole} in (1, 2)", "isinstance({number}, int)",
]  # fmt: skip
ARRAYS = [
    "self.reals", "self.reals[::-1]", "np.array([{number}, 1.0, {whole}, 2])", "({array} + {number})",
    "({array} * {array})", "np.where({array} > 0, {array}, 0.5)", "np.roll({array}, {whole})", "np.abs({array})",
    "{array}.astype(np.float32)", "np.append(self.wholes[0], 1)",
]  # fmt: skip
STATEMENTS = [
    "{target} = tame({number})", "{target} = tame({target} + {number})", "{target} += {whole} % 2",
    "self.n = {whole} % 9", "self.maybe = None if {condition} else tame({number})", "self.recent.append({whole} % 7)",
    "self.items = [*self.items[-3:], tame({number})]", "self.items.insert({whole}, tame({number}))",
    "self.reals[:] = np.clip({array}, -3, 3)", "self.view *= 0.5", "self.wholes[:, action] += {whole} % 4",
    "self.reals[self.reals > 1] = tame({number})", "self.counts[{whole} % 3] = tame({number})",
    "self.a, self.b = self.b, self.a", "self.part = Part(tame({number}), {whole} % 3)",
    "if {condition}:\n{block}", "if {condition}:\n{block}\nelse:\n{block}", "for _ in range({whole} % 3):\n{block}",
    "for one in list(self.recent):\n    if one == {whole}:\n        break\n{block}",
    "if {condition} and self.time == 9:\n    return self.observe(), {number}, True, False, {{}}",
]  # fmt: skip


class Writer(dict):
    """Fills in each `{name}` of a pattern with a new choice of that kind, and nests less as it goes deeper."""

    def __init__(self, rng, depth):
        self.rng = rng
        self.depth = depth

    def __getitem__(self, name):
        inner = Writer(self.rng, self.depth - 1)
        if name == "block":
            return textwrap.indent(inner["statement"], "    ")
        patterns = {
            "number": NUMBERS,
            "whole": WHOLES,
            "condition": CONDITIONS,
            "array": ARRAYS,
            "target": TARGETS,
            "statement": STATEMENTS,
        }[name]
        nested = "{block}" if name == "statement" else "{"
        return self.rng.choice([one for one in patterns if self.depth > 0 or nested not in one]).format_map(inner)


@pytest.mark.sampled(every=25)
@pytest.mark.parametrize("seed", range(100))
def test_a_random_env_plays_as_it_does_in_python(seed, launch_folder, monkeypatch):
    writer = Writer(random.Random(seed), 3)
    body = textwrap.indent("\n".join(writer["statement"] for _ in range(6)), " " * 8)
    Path(f"made_{seed}.py").write_text(
        TEMPLATE.format(body=body, reward=writer["number"], condition=writer["condition"])
    )
    monkeypatch.syspath_prepend(launch_folder)
    with both_ways(importlib.import_module(f"made_{seed}").Made, seed=seed, tolerance=1e-6) as pair:
        pair.play(80)
        assert pair.compiled.fallback is None and pair.compiled.traps == 0 and pair.episodes >= 12
        pair.assert_same_attributes()
