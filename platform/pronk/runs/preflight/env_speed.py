"""For `pronk check`: how an env does when it is compiled, and which of its lines are slowest in Python."""

import dataclasses
import linecache
import sys
import time
import types
from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

from pronk.collection.runner import Runner
from pronk.envs.compiled.registry import FOREIGN
from pronk.envs.compiled.translation.translator import short_path
from pronk.runs.preflight.env_backend import translation_problem
from pronk.runs.preflight.job import Job
from pronk.runs.preflight.random_play import random_rollouts, trial_plan

SECONDS = 0.7  # of each measurement
MOST_COPIES = 32
SLOWEST = 3


class CompiledTrial(NamedTuple):
    problem: str | None  # what keeps the env in Python
    seconds: float = 0.0  # of a step of one copy
    copies: int = 0
    compared: int = 0  # steps


class SlowLine(NamedTuple):
    share: float
    where: str
    text: str


def try_compiled(job: Job) -> CompiledTrial:
    """Play the env compiled: first comparing each step with Python, and then against the clock."""
    reading = job.env.recipe.reading
    lenient = dataclasses.replace(reading, settings=dataclasses.replace(reading.settings, compile="auto"))
    recipe = dataclasses.replace(job.env.recipe, reading=lenient).as_compiled()
    if problem := translation_problem(job.config, recipe):
        return CompiledTrial(problem)
    plan = dataclasses.replace(trial_plan(job), recipe=recipe, envs=min(MOST_COPIES, job.plan.envs))
    with closing(Runner(plan, job.config.seed)) as runner:
        envs: Any = runner.envs
        envs.check_share = 1e9
        for _ in random_rollouts(runner, plan, SECONDS):
            pass
        compared = envs.compared
        envs.check_share = 1e-9
        infos = [rollout.info for rollout in random_rollouts(runner, plan, SECONDS)]
    timed = infos[1:] or infos  # The first has one more check.
    seconds = sum(info.env_seconds for info in timed) / max(1, sum(info.steps for info in timed))
    return CompiledTrial(envs.fallback, seconds, plan.envs, compared)


def slowest_lines(job: Job) -> list[SlowLine]:
    """Return the env's lines that take most of its time. A line's time includes that of the libraries that it calls."""
    plan = trial_plan(job)
    seconds = Counter[Any]()
    callers: list[Any] = []
    line = None
    since = 0.0

    def note(frame: types.FrameType, event: str, _: Any) -> Any:
        nonlocal line, since
        if event == "call" and str(frame.f_globals.get("__name__")).partition(".")[0] in (*FOREIGN, "pronk"):
            return None
        seconds[line] += time.perf_counter() - since  # type: ignore[assignment]
        if event == "call":
            callers.append(line)
        line = callers.pop() if event == "return" else (frame.f_code.co_filename, frame.f_lineno)
        since = time.perf_counter()
        return note

    with closing(Runner(plan, job.config.seed)) as runner:
        step = runner.envs.step

        def traced(actions: dict[str, Any]) -> Any:
            before = sys.gettrace()
            sys.settrace(note)
            try:
                return step(actions)
            finally:
                sys.settrace(before)

        runner.envs.step = traced  # type: ignore[method-assign]
        for _ in random_rollouts(runner, plan, SECONDS):
            pass
    del seconds[None]
    return [
        SlowLine(own / seconds.total(), f"{short_path(file)}:{number}", linecache.getline(file, number).strip())
        for (file, number), own in seconds.most_common(SLOWEST)
    ]
