"""`pronk check`: try an env without training."""

import logging
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from pronk.agents.blueprint import Blueprint
from pronk.commands import launch
from pronk.commands.arguments import job_parser
from pronk.config.schema import Config
from pronk.engines import session
from pronk.envs.actions import Actions
from pronk.envs.info_sums import SUM
from pronk.errors import Refused
from pronk.runs.preflight.env_backend import obstacle
from pronk.runs.preflight.job import Job
from pronk.system.plugins import target_name
from pronk.tracking.display import duration, info_figures, number

if TYPE_CHECKING:
    from pronk.runs.preflight.random_play import Trial

log = logging.getLogger("pronk")

LONG = 10_000  # An episode can be expected to end within this many steps.


def check(arguments: list[str]) -> int:
    """Play an env at random for a few seconds. Print what training would make of it, and whatever is wrong."""
    options = job_parser("check", check.__doc__).parse_intermixed_args(arguments)
    config = launch.interpret(options.overrides, False, options.config_dir)
    if not isinstance(config, Config):
        raise Refused("pronk check tries one new job's env, so it takes no sweep and no resume.")
    job = session.check(config)
    from pronk.runs.preflight.random_play import try_env

    print(config.env.label)
    _show(_chosen(job))
    for warning in job.warnings:
        log.warning(warning)
    trial = try_env(job)
    _show(_measured(job, trial))
    _show(_compiled(job))
    for warning in (found := list(_warnings(job, trial))):
        log.warning(warning)
    count = len(job.warnings) + len(found)
    print(f"It can be trained, but see the warning{'s' * (count > 1)}." if count else "Nothing is wrong.")
    return 0


def _show(lines: Iterator[tuple[str, str]]) -> None:
    for name, text in lines:
        print(f"  {name:<13}{text}", flush=True)


def _chosen(job: Job) -> Iterator[tuple[str, str]]:
    recipe = job.env.recipe
    if recipe.settings.batched:
        yield "Runs as", f"a batch of tensors, which resets in the {'next' if recipe.next_step else 'same'} step"
    elif recipe.native:
        yield "Runs as", "its own vector env"
    else:
        yield "Runs as", "copies in a loop" + ", each a vector of one" * recipe.vectors_of_one
    for name, blueprint in job.plan.blueprints.items():
        if len(job.plan.blueprints) > 1:
            yield "Policy", name
        for index, part in enumerate(blueprint.spaces.inputs):
            channels, *sides = part.encoded_shape
            read = f"{channels} channels of {sides[0]}x{sides[1]}" if sides else f"{channels} features"
            read += ", one-hot" * (part.kind == "choice") + ", for the critic alone" * (
                part.name in blueprint.critic_only
            )
            yield "" if index else "Observation", f"{part.name}: shape {part.shape}, read as {read}"
        for index, (label, leaf, _) in enumerate(blueprint.spaces.actions.places):
            yield "" if index else "Action", f"{label}: {_action(leaf)}"
        yield "Mask", str(recipe.reading.mask) if blueprint.spaces.mask else "none"
        yield "Model", _model(blueprint)
        for index, line in enumerate(textwrap.wrap(_weights(blueprint, job.config.model.freeze), 105)):
            yield "" if index else "Weights", line


def _action(leaf: Actions) -> str:
    if leaf.discrete:
        return f"Discrete({leaf.sizes[0]})" if not leaf.shape else f"MultiDiscrete({list(leaf.sizes)})"
    return f"Box({_bound(leaf.low)}, {_bound(leaf.high)}, {leaf.shape})"


def _bound(values: Sequence[float]) -> str:
    """Show a bound as one number only if every dimension has the same."""
    texts = [f"{value:g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"


def _model(blueprint: Blueprint) -> str:
    if blueprint.agent:
        return f"the algorithm's own, {target_name(blueprint.agent)}"
    words = [
        target_name(blueprint.encoder),
        f"{'x'.join(map(str, blueprint.hidden)) or 'no'} {blueprint.activation} units",
    ]
    words += [f"{target_name(blueprint.memory)} of {blueprint.memory_size}"] * (blueprint.memory != "none")
    if any(head.tower == "q" for head in blueprint.heads.values()):
        return ", ".join([*words, "separate critics"])
    return ", ".join([*words, "a separate critic" if blueprint.has_critic else "one network"])


def _weights(blueprint: Blueprint, freeze: Sequence[str]) -> str:
    """List the names that `model.freeze` takes."""
    from pronk.agents.building import make_agent
    from pronk.agents.freezing import matching, weight_names

    agent = make_agent(blueprint)
    frozen = set(matching(agent, freeze))
    named = weight_names(agent).items()
    modules = (re.sub(r"\.(weight|bias)$", "", name) + "(frozen)" * (one in frozen) for name, one in named)
    return ", ".join(dict.fromkeys(modules))


def _measured(job: Job, trial: "Trial") -> Iterator[tuple[str, str]]:
    if trial.lengths:
        several = len(trial.returns) > 1
        returns = ", ".join(f"{name} " * several + number(fmean(each)) for name, each in trial.returns.items())
        yield (
            "Random play",
            f"return {returns}, over {len(trial.lengths)} episodes of mean length {number(fmean(trial.lengths))}",
        )
    else:
        yield "Random play", f"no episode ended in {trial.steps:,} steps"
    if means := trial.last_info.means(job.config.env):
        yield "Info", info_figures(means)
    seconds = trial.env_seconds / max(1, trial.steps)
    shared = "; less with more copies" * job.env.recipe.native
    yield "Step", f"{duration(seconds)}, or {math.floor(1 / seconds):,} steps a second on one core{shared}"
    yield "Seed", "repeats" if trial.repeats else "does not repeat"


def _compiled(job: Job) -> Iterator[tuple[str, str]]:
    from pronk.runs.preflight.env_speed import slowest_lines, try_compiled

    if job.env.recipe.native:
        return
    found = obstacle(job.config, job.env.recipe)
    trial = None if found else try_compiled(job)
    if trial and not trial.problem:
        speed = (
            f"{duration(trial.seconds)} with {trial.copies} copies, or {math.floor(1 / trial.seconds):,} steps a second"
        )
        yield "Compiled", f"{speed}. It agreed with Python on {trial.compared:,} steps"
        if (choice := job.env_backend) and choice.name != "compiled":
            yield "", f"This job runs it in Python, since {choice.why}"
        return
    yield "Compiled", f"no, since {found.why if found else trial and trial.problem}"
    for index, line in enumerate(slowest_lines(job)):
        yield "" if index else "Slowest", f"{line.share:4.0%} {line.where}  {line.text:.70}"


def _warnings(job: Job, trial: "Trial") -> Iterator[str]:
    if not trial.repeats:
        yield "The same seed gave other episodes. Call super().reset(seed=seed) in reset, and draw from self.np_random."
    if not trial.lengths and trial.steps > LONG:
        yield f"No episode ended in {trial.steps:,} steps. If none ever does, set env.kwargs.max_episode_steps=1000."
    if not trial.rewarded and (trial.lengths or trial.steps > LONG):
        yield f"Every reward in {trial.steps:,} random steps was 0, so learning may be slow to start."
    for key in job.config.env.summed if trial.lengths else ():
        if not trial.last_info.values.keys() & {key, key + SUM}:
            yield f"{job.config.env.naming_key(key)} names {key}, but no episode's info had that key."
    added = {part.name for one in job.plan.blueprints.values() for part in one.spaces.fed_back}
    if all(np.array_equal(*seen) for (_, name), seen in trial.ranges.items() if name not in added):
        yield "The observation never changed."
    for (policy, name), (least, most) in trial.ranges.items():
        if (space := trial.boxes.get((policy, name))) is None:
            continue
        below = least[least < space.low.astype(least.dtype)]
        above = most[most > space.high.astype(most.dtype)]
        if (outside := np.concatenate([below, above])).size:
            yield f"The observation ({name}) was {outside[0]:g}, a little past its bounds. It still trains."
