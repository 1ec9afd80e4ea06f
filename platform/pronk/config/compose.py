"""Compose `conf/` with command-line overrides.

Hydra merges the groups, the user's own too. Values are set afterwards, so that a key is checked by the schema, with or
without `+`, and a sweep of many jobs merges each choice of groups once.

An algorithm's file may have `defaults_for`: other defaults for envs with some trait, such as images. They replace
only values from pronk's own groups, never those of a preset, of a user's file or of the command line. An entry named
`a+b` is for jobs that have both traits.
"""

import copy
import dataclasses
import logging
import re
import typing
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pronk.config.checks import validate
from pronk.config.derivation import derivation
from pronk.config.files import Source, built_in, read_yaml
from pronk.config.overrides import Resolver, apply, as_typed, parse_override, quote
from pronk.config.schema import Config
from pronk.config.secrets import find_references
from pronk.config.sections import SweepSettings
from pronk.config.values import flatten, parse
from pronk.errors import Refused, suggest
from pronk.internals.hydra import Loader
from pronk.text.redaction import leaves

log = logging.getLogger("pronk")

GROUPS = ("algo", "collection", "pipeline", "learners", "env", "model", "engine", "experiment", "sweep")
ADDED_GROUPS = ("experiment", "sweep")  # These are not in the defaults list, so Hydra wants a +.
DEFAULT_GROUPS = tuple(group for group in GROUPS if group not in ADDED_GROUPS)
LAUNCHER = "hydra/launcher"
TRAITS = "defaults_for"
BASIC = "basic"
ENDLESS = "endless"  # Its defaults apply only where they fit the job and keep the size of its batch.
MODEL_TRAITS = {"new_network", "auto_memory"}  # traits that count under `algo.settings=basic` too
INSTEAD = {
    "launcher": "Jobs run side by side by themselves, up to sweep.parallel. For a cluster, set ray.address or "
    "hydra/launcher=submitit_slurm.",
    "sweeper": "List the axes in hydra.sweeper.params, and set sweep.trials=20 to search them with Optuna.",
    "": "pronk reads only hydra.sweeper.params, hydra.launcher and hydra.mode. Its own folder is run_dir.",
}


def explain_hydra_key(key: str) -> str:
    """Say why a setting or plugin of Hydra's own is refused, and what to use instead."""
    return f"{key} has no effect. {next(advice for word, advice in INSTEAD.items() if word in key)}"


def sweep_settings(raw: Any) -> SweepSettings:
    problems: list[str] = []
    settings = parse(SweepSettings, raw, "sweep", problems)
    if problems:
        raise Refused(*problems)
    return settings


def _trait_defaults(tables: dict[str, dict[str, Any]], traits: Collection[str]) -> dict[str, Any]:
    """Merge the entries of `defaults_for` that apply to a job with those traits. Later entries win."""
    applying = (own for name, own in tables.items() if set(name.split("+")) <= set(traits))
    return {key: value for own in applying for key, value in own.items()}


def _rollout_rows(config: Config) -> int:
    return config.collection.num_envs * config.collection.rollout_length


def _idle_settings(files: dict[str, Any], algo: str, traits: Collection[str]) -> dict[str, str]:
    """Say why `algo.settings` has no effect, if it has none. A job's config lacks that key, so it is checked here."""
    tables = files.get(TRAITS, {})
    has_choice = tables if "settings" in files else (tables.keys() & traits) - MODEL_TRAITS
    return {} if has_choice else {"algo.settings": f"under algo={algo}, which has one set of defaults here. Remove it."}


class Composer:
    """A composer of configs, which looks in the given folders, the launch folder's `conf/` and then pronk's own."""

    def __init__(
        self, config_dirs: Sequence[str | Path] = (), find_traits: Callable[[Config], Collection[str]] | None = None
    ) -> None:
        for folder in config_dirs:
            if not Path(folder).is_dir():
                raise Refused(f"--config-dir {folder} is not a folder.")
        Plugins.instance().register(Source)
        # Hydra takes the primary config from the first folder that has one, hence its private name.
        folders = dict.fromkeys(Path(folder).resolve() for folder in (*config_dirs, "conf", built_in("conf")))
        self._loader = Loader([f"pronk://{folder}" for folder in folders])
        self._merged: dict[tuple[str, ...], tuple[dict[str, Any], dict[str, Any]]] = {}
        self._resolve = Resolver()
        self._find_traits = find_traits
        self._traits: dict[str, Collection[str]] = {}  # by the settings that they depend on
        self._warned: set[str] = set()

    def options(self, group: str) -> list[str]:
        return [name for name in self._loader.options(group) if not name.startswith("_")]

    def config(self, overrides: Sequence[Override], in_sweep: bool = False) -> Config:
        """Compose one job's config, with the defaults for its env's traits if they fit the job."""
        config = self._config(overrides, in_sweep, ())
        if not (traits := self.traits(config)):
            return config
        try:
            config = self._config(overrides, in_sweep, set(traits) - {ENDLESS})
        except Refused as refusal:
            log.warning("The defaults for this env do not fit the job, so it has the general ones. %s", refusal)
            return config
        if ENDLESS in traits:
            with suppress(Refused):
                reshaped = self._config(overrides, in_sweep, traits)
                return reshaped if _rollout_rows(reshaped) == _rollout_rows(config) else config
        return config

    def traits(self, config: Config) -> Collection[str]:
        if config.engine.name == "rllib":  # RLlib cannot run the tuned settings.
            return [BASIC]
        model = config.model
        data = config.collection.offline, bool(config.pipeline.hindsight), bool(config.algo.budgets)
        replays = bool(config.algo.draws())
        network = model.encoder, model.channels, model.memory
        key = repr((config.env, network, config.policies, data, replays, config.is_long_and_constrained))
        if self._find_traits and key not in self._traits:
            self._traits[key] = self._find_traits(config)
        return self._traits.get(key, ())

    def _config(self, overrides: Sequence[Override], in_sweep: bool, traits: Collection[str]) -> Config:
        unresolved = self.unresolved(overrides, traits)
        unresolved.pop("hydra", None)
        raw = self._resolve(unresolved)
        references = find_references(unresolved, raw)
        settings = sweep_settings(raw.pop("sweep", None))
        if not in_sweep and (keys := [key for key, value in vars(settings).items() if value is not None]):
            raise Refused(*(f"sweep.{key} has no effect on a single job. Add +sweep or -m." for key in keys))
        for name in self._own_sections(overrides) & raw.keys():  # They exist only to be referred to.
            del raw[name]
            if name not in self._warned and not any(f"${{{name}" in str(value) for _, value in leaves(unresolved)):
                self._warned.add(name)
                log.warning(
                    "The keys under %s have no effect, since nothing refers to them. To set pronk's own keys, begin "
                    "the file with: # @package _global_",
                    name,
                )
        if isinstance(tracking := raw.get("tracking"), dict) and tracking.get("experiment") == "":
            tracking["experiment"] = "pronk"  # MLFLOW_EXPERIMENT_NAME is set, but empty.
        tied = [key for key, value in flatten(unresolved).items() if "${total_steps}" in str(value)]
        config = validate(raw, references)
        choices, values = self._split(overrides)
        files = self._merged_files(choices)["algo"]
        typed = flatten({one.key_or_group: one.value() for one in values if not one.is_delete()})
        chosen = (key if "." in key else f"algo.{key}" for key in _trait_defaults(files.get(TRAITS, {}), traits))
        suited = [key for key in chosen if key not in typed]
        idle = _idle_settings(files, config.algo.name, traits) if "algo.settings" in typed else {}
        return dataclasses.replace(config, tied=tied, idle=idle, suited=suited)

    def _own_sections(self, overrides: Sequence[Override]) -> set[str]:
        """Return the top-level keys that the user's own groups bring."""
        chosen = self._merge(self._split(overrides)[0])[1]
        packages = {re.split(r"[./]", group.rpartition("@")[2])[0] for group in chosen}
        return packages - {*Config.__dataclass_fields__, *ADDED_GROUPS}

    def unresolved(self, overrides: Sequence[Override], traits: Collection[str] = ()) -> dict[str, Any]:
        choices, values = self._split(overrides)
        tree = copy.deepcopy(self._merged_files(choices))
        tables = tree["algo"].pop(TRAITS, {})
        changed = apply(tree, values)
        algo = changed["algo"] if isinstance(changed.get("algo"), dict) else {}
        if (kind := str(algo.pop("settings", "tuned")).lower()) not in ("tuned", BASIC):
            raise Refused(f"algo.settings must be tuned or {BASIC}, not {kind}.")
        traits = [BASIC, *MODEL_TRAITS.intersection(traits)] if BASIC in (kind, *traits) else traits
        if not (suited := _trait_defaults(tables, traits)):
            return changed
        for key, value in suited.items():
            section, _, name = key.rpartition(".")
            if name in tree[section or "algo"]:
                tree[section or "algo"][name] = value
        changed = apply(tree, values)
        changed["algo"].pop("settings", None)
        return changed

    def composed(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Return what a run records of how its config came about."""
        choices, values = self._split(overrides)
        typed = (choice.lstrip("+").partition("=") for choice in choices)
        options = {
            key.partition("@")[0]: names.replace("'", "") for key, _, names in typed if names and key != LAUNCHER
        }
        return derivation(self.unresolved(overrides), options, values)

    def defaults(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Return a preset's defaults list for the option that each group ends up with, but for experiment and sweep."""
        chosen = self._merge(self._split(overrides)[0])[1]
        return {
            f"{'override ' * (group in GROUPS)}/{group}": name
            for group, name in chosen.items()
            if group not in (*ADDED_GROUPS, LAUNCHER)
        }

    def _split(self, overrides: Sequence[Override]) -> tuple[tuple[str, ...], list[Override]]:
        """Split overrides into the choices of groups, as Hydra wants them, and those that set values."""
        choices: dict[str, list[str]] = {}
        values: list[Override] = []
        problems = []
        for override in overrides:
            group = override.key_or_group
            value = override.value()
            if group.startswith("hydra/") and not (group == LAUNCHER and self._option(group, value)):
                problems.append(explain_hydra_key(group))
            elif isinstance(value, dict) or not self._is_group(group) or (override.is_delete() and group in GROUPS):
                values.append(override)
            elif group == "env" and self._option(group, value) is None and re.search(r"-v\d+$|:|^[A-Z]", str(value)):
                values.append(parse_override(f"env.id={quote(str(value).strip())}"))
            else:
                words = [] if override.is_delete() else value if isinstance(value, list) else [value]
                if len(words) != 1 and group in DEFAULT_GROUPS:
                    problems.append(f"{group} takes one option. To run each, write -m {group}=A,B.")
                problems += [self._missing(group, word) for word in words if self._option(group, word) is None]
                key = group + (f"@{override.package}" if override.package else "")
                adds = group in ADDED_GROUPS or (group not in GROUPS and override.is_add())
                chosen = [str(self._option(group, word)) for word in words]
                choices[key] = list(dict.fromkeys([*choices.get(key, ()), *chosen] if adds else chosen))
        if problems:
            raise Refused(*problems)
        ours = [self._choice(key, names, key in ADDED_GROUPS) for key, names in choices.items() if key in GROUPS]
        listed = self._merge(tuple(ours))[1] if len(ours) < len(choices) else GROUPS
        adding = {key: key in ADDED_GROUPS or key not in listed for key in choices}
        return tuple(self._choice(key, names, adding[key]) for key, names in choices.items()), values

    @staticmethod
    def _choice(group: str, names: list[str], adds: bool) -> str:
        return f"{'+' * adds}{group}={as_typed(names[0] if len(names) == 1 else names)}" if names else f"~{group}"

    def _is_group(self, name: str) -> bool:
        return name in GROUPS or ("." not in name and bool(self._loader.repository.group_exists(name)))

    def _option(self, group: str, typed: Any) -> str | None:
        word = str(typed).strip().removesuffix(".yaml")
        if word and not word.startswith("_") and self._loader.repository.config_exists(f"{group}/{word}"):
            return word
        return {name.lower(): name for name in self.options(group)}.get(word.lower().replace("-", "_"))

    def _missing(self, group: str, word: Any) -> str:
        options = self.options(group)
        return f"{group}={word} does not exist." + (
            suggest(str(word), options) or f" Choose from {', '.join(options)}."
        )

    def _merged_files(self, choices: tuple[str, ...]) -> dict[str, Any]:
        """Merge the files. Where an option replaces a preset's, drop the keys that only the preset's option has."""
        tree, chosen = self._merge(choices)
        preset = tuple(choice for choice in choices if choice.startswith("+experiment="))
        usual = self._merge(preset)[1] if preset else chosen
        if all(usual.get(group) == chosen.get(group) for group in GROUPS):
            return tree

        def bare(options: dict[str, Any]) -> dict[str, Any]:
            return self._merge(tuple(f"{g}={as_typed(options[g])}" for g in DEFAULT_GROUPS))[0]

        before = bare(usual)
        after = bare(chosen)
        tree = copy.deepcopy(tree)
        for group in DEFAULT_GROUPS:
            for key in before[group].keys() - after[group].keys():
                tree[group].pop(key, None)
        return tree

    def _is_built_in_default(self, path: str) -> bool:
        """Return whether a file is among pronk's own defaults."""
        source = next(one for one in self._loader.repository.get_sources() if one.is_config(path))
        return Path(source.path) == built_in("conf").resolve() and path.partition("/")[0] not in ADDED_GROUPS

    def _refuse_cycle(self) -> None:
        """Refuse, by name, any files whose defaults lists lead back to themselves."""
        sources = [one for one in self._loader.repository.get_sources() if isinstance(one, Source)]
        found = [next(filter(None, (one.file(path) for one in sources)), None) for path in self._loader.repeated()]
        if files := [str(file) for file in found if file and "defaults" in read_yaml(file)[0]]:
            others = f", by way of {' and '.join(files[1:])}" * (len(files) > 1)
            raise Refused(
                f"{files[0]} lists itself in its defaults{others}. Remove that entry. To place a file's own keys "
                "among its defaults, write _self_."
            )

    def _merge(self, choices: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
        if choices in self._merged:
            return self._merged[choices]
        try:
            files, options = self._loader.defaults("pronk", [parse_override(choice) for choice in choices])
            composed = self._loader.merged(files)
            chosen = self._loader.merged([one for one in files if not self._is_built_in_default(str(one.config_path))])
        except (HydraException, OmegaConfBaseException, ValueError, OSError, RecursionError) as error:
            self._refuse_cycle()
            reason = " ".join(str(error).split("\n\n")[0].split())
            if plugin := re.search(r"hydra/\w+", reason):
                raise Refused(explain_hydra_key(plugin[0])) from error
            raise Refused(f"The config files do not compose: {reason}") from error
        tree: Any = OmegaConf.to_container(composed)
        if tree.get("hydra") == {}:  # No launcher is chosen.
            del tree["hydra"]
        for group in DEFAULT_GROUPS:
            if not isinstance(tree.get(group), dict):
                raise Refused(
                    f"A config file sets {group} to {tree.get(group)}, where its keys belong. "
                    f"To choose an option, put this in the file's defaults list: - override /{group}: NAME"
                )
        theirs = {*(chosen.get("algo") or ()), *flatten(typing.cast(Any, OmegaConf.to_container(chosen)))}
        tables = tree["algo"].get(TRAITS, {})
        tables.update({trait: {key: own[key] for key in own if key not in theirs} for trait, own in tables.items()})
        self._merged[choices] = tree, options
        return self._merged[choices]
