"""Play a policy, hand-written controllers and other runs on the same episodes."""

import dataclasses
import itertools
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hydra.core.override_parser.types import Override

from pronk.agents.loading import pick_policy, read_policies
from pronk.agents.saved import SavedPolicy
from pronk.analysis.baselines.paired import POLICY, Judgement, by_figure
from pronk.config.overrides import parse_override
from pronk.config.scenarios import Scenario, read_scenarios
from pronk.config.schema import Config
from pronk.config.sections import MOST_EPISODES
from pronk.envs.spaces import Spaces
from pronk.errors import Refused, carrying_frames
from pronk.runs.playing.controllers import Controller, Player, PolicyPlayer
from pronk.runs.playing.playback import Playback, check_episode_count
from pronk.runs.playing.single_episodes import EpisodeRunner, probe_single
from pronk.runs.preflight.job import fitted
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.system.plugins import locate
from pronk.system.seeds import derive
from pronk.text.redaction import redacted
from pronk.tracking.display import short

log = logging.getLogger("pronk")

KWARG = "env.kwargs."


class Case(NamedTuple):
    """One episode that every controller plays."""

    scenario: Scenario
    seed: int
    cluster: int  # Cases that share it are one sample.


def is_paired(overrides: Sequence[Override], against: Any, scenarios: Any, out: Any) -> bool:
    """Return whether these arguments ask for a paired evaluation, rather than for playing the policy alone."""
    return bool(against) or scenarios is not None or out is not None or any(map(_sweeps_a_kwarg, overrides))


def _sweeps_a_kwarg(override: Override) -> bool:
    return override.is_sweep_override() and override.key_or_group.startswith(KWARG)


def evaluate_paired(
    folder: Folder,
    checkpoint: str,
    overrides: Sequence[Override],
    against: Any,
    scenarios: Any,
    episodes: int | None,
    out: str | Path | None,
) -> Judgement:
    """Play the policy and each of `against` on the same episodes. With `out`, also write the report there.

    If there are scenarios, `episodes` is the number of episodes of each.
    """
    from pronk.analysis.baselines import paired_report

    if out is not None:
        paired_report.check_destination(Path(out))
    sweeps = [one for one in overrides if _sweeps_a_kwarg(one)]
    playback = Playback(folder, checkpoint, [one for one in overrides if not _sweeps_a_kwarg(one)])
    config = playback.config
    probed = probe_single(config, "A comparison of controllers")
    listed = None if scenarios is None else read_scenarios(scenarios, probed.recipe.takes)
    cases = _swept(_cases(config, listed, episodes), sweeps)
    with carrying_frames(), EpisodeRunner(config, probed) as stage:
        (policy,) = playback.policies.values()
        players: dict[str, Player] = {POLICY: PolicyPlayer(policy, config.eval.greedy)}
        for name, given in _named(against):
            if name in players:
                raise Refused(f"Two of the controllers are named {name}. Name each only once.")
            players[name] = _player(name, given, checkpoint, config, stage.spaces)
        figures: dict[str, list[dict[str, float]]] = {name: [] for name in players}
        capped = 0
        for case in cases:
            for name, player in players.items():
                played = stage.play(player, case.scenario, case.seed)
                figures[name].append(played.figures)
                capped += played.is_capped and name == POLICY
        stage.check_options()
        swept = [one.key_or_group.removeprefix("env.") for one in sweeps]
        judgement = dataclasses.replace(_judgement(config, cases, figures, capped), swept=swept)
        if out is not None:
            shown = {
                title: {name: stage.play(player, *cases[at][:2]).steps for name, player in players.items()}
                for title, at in paired_report.episodes_to_show(judgement).items()
            }
            paired_report.write(judgement, shown, stage.spaces, short(folder.path), Path(out))
    return judgement


def _cases(config: Config, scenarios: Sequence[Scenario] | None, episodes: int | None) -> list[Case]:
    repeats = episodes or (1 if scenarios else config.eval.episodes or 10)
    check_episode_count(repeats * len(scenarios or [None]))
    cases: list[Case] = []
    for index, scenario in enumerate(scenarios or [Scenario("")]):
        for repeat in range(repeats):
            stream = (config.seed, "judgement", index) if scenario.seed is None else (scenario.seed,)
            seed = derive(*stream, repeat) >> 33 if repeat or scenario.seed is None else scenario.seed
            cases.append(Case(scenario, seed, index if scenarios and len(scenarios) > 1 else repeat))
    return cases


def _swept(cases: list[Case], sweeps: Sequence[Override]) -> list[Case]:
    """Repeat each case for each value of each kwarg that is swept."""
    for sweep in sweeps:
        key = sweep.key_or_group.removeprefix(KWARG)
        if not sweep.is_discrete_sweep() or "." in key:
            raise Refused(f"{sweep.input_line} must list the values of one kwarg, as in env.kwargs.mass=1,2,4.")
        if any(key in case.scenario.kwargs for case in cases):
            raise Refused(f"Both the scenarios and {sweep.input_line} set {key}. Remove one of them.")
        texts = itertools.islice(sweep.sweep_string_iterator(), MOST_EPISODES + 1)
        check_episode_count(len(listed := list(texts)) * len(cases))
        values = [parse_override(f"{key}={text}").value() for text in dict.fromkeys(listed)]
        cases = [
            case._replace(scenario=dataclasses.replace(case.scenario, kwargs=case.scenario.kwargs | {key: plain}))
            for plain in values
            for case in cases
        ]
    return cases


def _named(against: Any) -> Iterator[tuple[str, Any]]:
    if against is None:
        return
    if isinstance(against, Mapping):
        yield from ((str(name), one) for name, one in against.items())
        return
    for one in against if isinstance(against, list | tuple) else [against]:
        one = one.run_dir if isinstance(one, Result) else one
        if isinstance(one, str | os.PathLike):
            yield (short(Path(one)) if _is_run(one) else str(one)), one
        else:
            yield getattr(one, "__name__", type(one).__name__), one


def _is_run(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and (":" not in given or Path(given).exists()))


def _player(name: str, given: Any, checkpoint: str, config: Config, spaces: Spaces) -> Player:
    given = given.run_dir if isinstance(given, Result) else given
    if isinstance(given, SavedPolicy):
        return PolicyPlayer(given, config.eval.greedy)
    if not _is_run(given):
        return Controller(locate(given, "--against") if isinstance(given, str) else given, name, spaces.actions)
    if not Path(given).exists():
        raise Refused(f"--against {given} is neither a run's folder, nor a controller written as module:name.")
    stored = pick_policy(read_policies(given, checkpoint), None)
    blueprint = fitted(stored, spaces, name, config)
    return PolicyPlayer(SavedPolicy(stored | {"blueprint": dataclasses.asdict(blueprint)}), config.eval.greedy)


def _judgement(
    config: Config, cases: Sequence[Case], played: Mapping[str, Sequence[Mapping[str, float]]], capped: int
) -> Judgement:
    every = [one for each in played.values() for one in each]
    names = list(dict.fromkeys(name for one in every for name, value in one.items() if not math.isnan(value)))
    figures = {name: by_figure(each, names) for name, each in played.items()}
    own = figures[POLICY]
    info = {
        re.sub("_last$", "_mean", re.sub("^success$", "success_rate", name)): float(np.nanmean(values))
        for name, values in own.items()
        if name not in ("return", "length") and not np.isnan(values).all()
    }
    described = [
        ({"scenario": case.scenario.name} if case.scenario.name else {})
        | {"seed": case.seed}
        | {f"options.{key}": value for key, value in redacted(case.scenario.options).items()}
        | {f"kwargs.{key}": value for key, value in redacted(case.scenario.kwargs).items()}
        for case in cases
    ]
    stored: Any = config.algo  # A run that is only played has it as a plain mapping.
    budgets = stored.get("constraints") or {}
    for key in (key for key in config.env.summed if f"{key}_sum" not in own):
        log.warning("No step's info had %s, so it is left out.", key)
    returns = own["return"].tolist()
    return Judgement(
        returns=returns,
        policy_returns=dict.fromkeys(config.policies.names, returns),
        lengths=own["length"].tolist(),
        capped=capped,
        info=info,
        cases=described,
        clusters=[case.cluster for case in cases],
        figures=figures,
        budgets={key: one for key, one in budgets.items() if f"{key}_sum" in own} if isinstance(budgets, dict) else {},
    )
