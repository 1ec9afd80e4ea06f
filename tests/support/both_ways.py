"""Play an env compiled and in Python, from the same seed and with the same actions, and compare the two."""

import collections
import copy
import dataclasses
import enum
import warnings
from contextlib import ExitStack, contextmanager

import gymnasium as gym
import numpy as np
import pytest

from pronk.collection.global_random import GlobalRandom
from pronk.config.sections import EnvSettings
from pronk.envs.compiled.kinds import Unsupported
from pronk.envs.probe import probe


def recipe_for(source, **settings):
    """`source` is an id, or anything that makes an env."""
    with pytest.MonkeyPatch.context() as patch:
        if not isinstance(source, str):
            patch.setitem(gym.registry, "Made-v0", gym.envs.registration.EnvSpec("Made-v0", source))
            source = "Made-v0"
        given = {"factory": None, "kwargs": {}, "wrappers": (), "vectorization": "python", "strict": False} | settings
        with GlobalRandom(0).swapped_in(), warnings.catch_warnings(action="ignore"):
            return probe(EnvSettings(id=source, **given), {}).recipe


def refusal(source, **settings):
    """Return why an env cannot be compiled, or None."""
    with recipe_for(source, **settings).as_compiled().open(1) as envs:
        try:
            envs.translate()
        except Unsupported as error:
            return str(error)
    return None


def random_actions(envs, step, rng):
    spaces = envs.spaces["default"]
    legal = step.obs[spaces.mask].reshape(envs.count, -1) if spaces.mask else np.zeros((1, sum(spaces.actions.sizes)))
    choices = np.split(rng.random((envs.count, legal.shape[1])) + legal, np.cumsum(spaces.actions.sizes), 1)[:-1]
    numbers = [rng.uniform(-1, 1, envs.count) for _ in spaces.actions.low]
    return {"default": spaces.actions.to_env(np.stack([*(one.argmax(1) for one in choices), *numbers], 1))}


class Pair:
    """Two vector envs, each with global random streams of its own."""

    def __init__(self, stack, source, copies, seed, tolerance, settings):
        self.recipe = recipe_for(source, **settings).as_compiled()
        self.tolerance = tolerance
        self.rng = np.random.default_rng(seed)
        self.streams = [GlobalRandom(seed), GlobalRandom(seed)]
        self.envs = [None, None]
        recipes = [self.recipe, dataclasses.replace(self.recipe, compiled=False)]
        self.compiled, self.python = self.envs = self.each(lambda _, at: stack.enter_context(recipes[at].open(copies)))
        self.last = self.each(lambda envs, _: envs.reset(seed)["default"])[0]
        self.episodes = 0

    def each(self, do):
        results = []
        for at, envs in enumerate(self.envs):
            with self.streams[at].swapped_in(), warnings.catch_warnings(action="ignore"):
                results.append(do(envs, at))
        return results

    def play(self, steps):
        for _ in range(steps):
            actions = random_actions(self.compiled, self.last, self.rng)
            ours, theirs = self.each(lambda envs, _: envs.step(copy.deepcopy(actions))["default"])  # noqa: B023
            assert_same(tuple(ours), tuple(theirs), self.tolerance, "step")
            assert_same(
                *(
                    dict(sorted((at, dict(sorted(one.items()))) for at, one in envs.last_infos.items()))
                    for envs in self.envs
                ),
                self.tolerance,
                "info",
            )
            self.episodes += int((~theirs.active).sum())
            self.each(lambda envs, _: envs.last_infos.clear())
            self.last = ours

    def assert_same_attributes(self):
        self.each(lambda envs, _: envs.to_python())
        for ours, theirs in zip(self.compiled.copies, self.python.copies, strict=True):
            assert_same(ours.unwrapped, theirs.unwrapped, self.tolerance, "env")


@contextmanager
def both_ways(source, copies=2, seed=0, tolerance=0.0, **settings):
    with ExitStack() as stack:
        yield Pair(stack, source, copies, seed, tolerance, settings)


def assert_compiles(source, steps=200, traps=0, **given):
    """It must run compiled throughout, and end with Python's values, of Python's types, in all its attributes."""
    with both_ways(source, **given) as pair:
        pair.play(steps)
        assert pair.compiled.fallback is None
        assert traps is None or pair.compiled.traps == traps
        pair.assert_same_attributes()
        return pair


def assert_same(ours, theirs, tolerance, where, seen=None):
    seen = {} if seen is None else seen
    is_text = isinstance(ours, str) and isinstance(theirs, str)
    assert is_text or type(ours) is type(theirs), f"{where}: {ours!r} is not of the type of {theirs!r}"
    if isinstance(theirs, np.ndarray | list | dict | set | collections.deque) or hasattr(theirs, "__dict__"):
        if id(theirs) in seen:
            assert seen[id(theirs)][0] is ours or isinstance(theirs, np.ndarray), f"{where} is no longer shared"
            return
        seen[id(theirs)] = (ours, theirs)
    if isinstance(theirs, np.ndarray | np.number | float):
        assert np.shape(ours) == np.shape(theirs) and np.asarray(ours).dtype == np.asarray(theirs).dtype, where
        if tolerance and np.asarray(theirs).dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=where)
        elif not np.array_equal(ours, theirs):
            np.testing.assert_array_equal(ours, theirs, err_msg=where)
    elif isinstance(theirs, dict | list | tuple | collections.deque):
        assert len(ours) == len(theirs), f"{where}: {ours!r} is not {theirs!r}"
        keys = list(theirs) if isinstance(theirs, dict) else range(len(theirs))
        assert not isinstance(theirs, dict) or list(ours) == keys, f"{where}: {ours!r} is not {theirs!r}"
        for key in keys:
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]", seen)
    elif isinstance(theirs, int | str | bytes | set | frozenset | np.bool_ | enum.Enum | type | None):
        assert ours == theirs, f"{where}: {ours!r} is not {theirs!r}"
    elif isinstance(theirs, gym.Space):
        assert ours == theirs, where
    elif isinstance(theirs, np.random.Generator):
        assert_same(ours.bit_generator.state, theirs.bit_generator.state, 0, where, seen)
    elif type(theirs).__module__.partition(".")[0] not in ("pandas", "builtins") and hasattr(theirs, "__dict__"):
        assert vars(ours).keys() == vars(theirs).keys(), where
        for name in vars(theirs).keys() - {"spec"}:
            assert_same(vars(ours)[name], vars(theirs)[name], tolerance, f"{where}.{name}", seen)
