"""Python envs, compiled: `compiled_envs.py [SECTION...]`. It needs the bench and minatar extras."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

import numpy as np

import baselines3
import by_hand
from common import ENDLESS, Window, scratch, table, train
from greenhouse import Greenhouse, weather
from pronk.commands import launch
from pronk.envs.recipe import Recipe
from pronk.runs.preflight.job import prepare
from pronk.system.process import cores

ROUNDS = 3
COPIES = 64
GREENHOUSE = "greenhouse:Greenhouse"
BY_HAND = {GREENHOUSE: by_hand.greenhouse, "Pendulum-v1": by_hand.pendulum, "CartPole-v1": by_hand.cartpole}
OTHERS = ["Acrobot-v1", "Taxi-v3", "MinAtar/SpaceInvaders-v1", "MinAtar/Seaquest-v1", "raw_simulators:Cart"]
START_UP = """
import sys, time
from pronk.commands import launch
from pronk.runs.preflight.job import probe_env
import pronk.collection.runner
recipe = probe_env(launch.interpret(["env.vectorization=python", "env.id=" + sys.argv[1]], False, [])).recipe
def seconds(recipe):
    began = time.perf_counter()
    with recipe.open(64) as envs:
        envs.reset(0)
        return time.perf_counter() - began, envs.fallback
python = min(seconds(recipe)[0] for _ in range(2))
compiled, fallback = seconds(recipe.as_compiled())
print(compiled - python, "python" if fallback else "compiled")
"""


def ratio(ours: list[float], theirs: list[float]) -> str:
    each = [one / other for one, other in zip(ours, theirs, strict=True)]
    digits = 0 if min(each) > 20 else 2
    return f"{median(each):.{digits}f} ({min(each):.{digits}f} to {max(each):.{digits}f})"


def job_speed(*overrides: str, seconds: float) -> float:
    train(*overrides, *ENDLESS, "report.every_seconds=1", callback=(window := Window(seconds)))
    return window.speed


def training() -> None:
    job = ["algo=ppo", f"env.id={GREENHOUSE}"]
    sides: dict[str, Callable[[], float]] = {
        "pronk": functools.partial(job_speed, *job, seconds=4),
        "pronk, `env.compile=false`": functools.partial(job_speed, *job, "env.compile=false", seconds=4),
        "Stable-Baselines3": functools.partial(baselines3.speed, "ppo", cores(), 6, Greenhouse),
    }
    rounds = [{name: speed() for name, speed in sides.items()} for _ in range(ROUNDS)]
    speeds = {name: [one[name] for one in rounds] for name in sides}
    body = [
        [name, f"{median(own):,.0f}", ratio(speeds["pronk"], own) * (name != "pronk")] for name, own in speeds.items()
    ]
    table(["Default PPO on the greenhouse", "Steps a second", "pronk's ratio to it"], body)


def step_seconds(recipe: Recipe, seconds: float = 0.5) -> tuple[float, np.ndarray]:
    """Return the time of one copy's step, checks included, and the random actions that were played."""
    with recipe.open(COPIES) as envs:
        envs.reset(0)
        space = envs.copies[0].action_space
        space.seed(0)
        actions = np.array([[space.sample() for _ in range(COPIES)] for _ in range(64)])
        if recipe.compiled:
            seconds_of(lambda given: envs.step({"default": given}), actions, 0.2)  # The first steps are all checked.
        return seconds_of(lambda given: envs.step({"default": given}), actions, seconds), actions


def seconds_of(step: Callable[[np.ndarray], object], actions: np.ndarray, seconds: float) -> float:
    each = list(actions)
    steps = 0
    began = time.perf_counter()
    while time.perf_counter() < began + seconds:
        for given in each[: max(1, steps)]:
            step(given)
            steps += 1
    return (time.perf_counter() - began) / steps / COPIES


def steps() -> None:
    numbers = weather()[["outside", "sun", "tariff"]].to_numpy().copy()

    def one_round(name: str) -> list[float]:
        recipe = prepare(launch.interpret([f"env.id={name}", "env.vectorization=python"], False, [])).env.recipe
        compiled, actions = step_seconds(recipe.as_compiled())
        times = [step_seconds(recipe)[0], compiled]
        if function := BY_HAND.get(name):
            state = np.zeros((COPIES, 5))
            obs = np.zeros((COPIES, 12), np.float32)
            rewards = np.zeros(COPIES, np.float32)
            function(numbers, state, actions[0], obs, rewards)
            times.append(seconds_of(lambda given: function(numbers, state, given, obs, rewards), actions, 0.5))
        return times

    def measured() -> Iterator[list[str]]:
        for name in (*BY_HAND, *OTHERS):
            python, compiled, *hand = map(list, zip(*(one_round(name) for _ in range(ROUNDS)), strict=True))
            row = [f"`{name}`", f"{1e6 * median(python):.1f}", f"{1e6 * median(compiled):.3f}", ratio(python, compiled)]
            yield [*row, *([f"{1e6 * median(hand[0]):.3f}", ratio(hand[0], compiled)] if hand else ["", ""])]

    table(["Microseconds a step", "Python", "Compiled", "x Python", "By hand", "Share of its speed"], measured())


def start_up() -> None:
    """What compiling adds to opening 64 copies in a new process, whose other kernels are cached."""

    def seconds(name: str) -> tuple[float, str]:
        variables = os.environ | {
            "NUMBA_CACHE_DIR": "cache",
            "PYTHONPYCACHEPREFIX": "bytecode",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        said = subprocess.run([sys.executable, "-c", START_UP, name], env=variables, capture_output=True, check=True)
        taken, how = said.stdout.decode().split()[-2:]
        return float(taken), how

    def measured() -> Iterator[list[str]]:
        seconds("raw_simulators:Quote")
        for name in (*BY_HAND, *OTHERS, "Hopper-v5"):
            first, how = seconds(name)
            again = median(seconds(name)[0] for _ in range(ROUNDS))
            yield [f"`{name}`", how, f"{first:.2f}", f"{again:.2f}"]

    table(["Seconds of start-up", "Runs", "The first time", "From the cache"], measured())


def minatar() -> None:
    job = "+experiment=space_invaders_ppo"
    rounds = [(job_speed(job, seconds=5), job_speed(job, "env.compile=false", seconds=5)) for _ in range(ROUNDS)]
    compiled, python = map(list, zip(*rounds, strict=True))
    row = [f"`{job}`", f"{median(compiled):,.0f}", f"{median(python):,.0f}", ratio(compiled, python)]
    table(["Steps a second", "Compiled", "`env.compile=false`", "Ratio"], [row])


if __name__ == "__main__":
    sections = {section.__name__: section for section in (training, steps, start_up, minatar)}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"{', '.join(unknown)}: the sections are {', '.join(sections)}")
    with scratch():
        for name in sys.argv[1:] or sections:
            sections[name]()
