"""Compose `conf/` with command-line overrides.

Hydra parses the overrides and merges the groups. Values are set here, so that a key is judged by the
schema, with or without `+`, and a sweep of many jobs merges each choice of groups once.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pronk.config.files import MAX_DEPTH, MAX_NODES, Source, built_in
from pronk.config.values import merged
from pronk.errors import Refused, suggest

GROUPS = ("algo", "collection", "pipeline", "learners", "env", "model", "engine", "experiment", "sweep")
ADDED_GROUPS = ("experiment", "sweep")  # not in the defaults list, so Hydra wants a +
TEXT_KEYS = ("run_dir", "resume", "tracking.uri", "tracking.experiment", "ray.address")


def parse_override(argument: str) -> Override:
    """Hydra's grammar, with the quotes that people leave out around paths and non-ASCII text."""
    if argument == "+sweep":
        argument = "+sweep=default"
    key, equals, value = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise Refused(f"{argument!r} is not an override. Write KEY=VALUE.{suggest(argument, ['+sweep'])}")
    if max(value.count(bracket) for bracket in "[{(") > 1000 or _nesting(value) > MAX_DEPTH:
        raise Refused(f"{key} is nested deeper than the limit of {MAX_DEPTH} levels.")
    name = key.lstrip("+")
    is_text = name in TEXT_KEYS or name.startswith("policies.load.")
    if value[:1] not in "'\"[{" and value != "null" and (is_text or not value.isascii()):
        argument = f"{key}={','.join(map(quote, [value] if is_text else value.split(',')))}"
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise Refused(f"{key} has a value that cannot be parsed ({reason}). Put text in quotes.") from error


def quote(text: str) -> str:
    """Text as one value in Hydra's grammar."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text) + "'"


def _nesting(value: str) -> int:
    depth = deepest = 0
    for character in value:
        depth += (character in "[{(") - (character in "]})")
        deepest = max(deepest, depth)
    return deepest


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A mapping merges into the mapping that is there, as in Hydra."""
    *parents, last = key.split(".")
    for name in parents:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    if isinstance(value, Mapping) and isinstance(tree.get(last), dict):
        tree[last] = merged(tree[last], value)
    else:
        tree[last] = value


def apply(tree: Mapping[str, Any], overrides: Sequence[Override]) -> dict[str, Any]:
    """A copy of `tree` with value overrides applied."""
    changed = copy.deepcopy(dict(tree))
    for override in overrides:
        key = override.key_or_group
        if not override.is_delete():
            assign(changed, key, override.value())
            continue
        *parents, last = key.split(".")
        holder: Any = changed
        for name in parents:
            holder = holder.get(name) if isinstance(holder, dict) else None
        if not isinstance(holder, dict) or last not in holder:
            raise Refused(f"~{key} deletes a key that is not there.")
        del holder[last]
    return changed


def resolve(tree: dict[str, Any]) -> dict[str, Any]:
    """Fill in `${...}` references."""
    try:
        _check_references(tree)
        resolved: Any = OmegaConf.to_container(OmegaConf.create(tree), resolve=True)
    except (OmegaConfBaseException, RecursionError) as error:
        key = getattr(error, "full_key", None) or "A reference"
        raise Refused(f"{key} cannot be resolved: {str(error).splitlines()[0]}") from error
    return resolved


def _check_references(tree: dict[str, Any]) -> None:
    """References multiply as aliases do, so follow them on a budget first."""
    budget = MAX_NODES
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if (budget := budget - 1) < 0:
            raise Refused(f"The config's ${{...}} references expand past the limit of {MAX_NODES:,} values.")
        if isinstance(node, dict | list):
            waiting.extend(node.values() if isinstance(node, dict) else node)
        elif isinstance(node, str):
            for reference in re.findall(r"\$\{([\w.]+)\}", node):
                target: Any = tree
                for name in reference.split("."):
                    target = target.get(name) if isinstance(target, dict) else None
                waiting.append(target)


class Composer:
    """Looks in the given folders, then in the launch folder's `conf/`, then in pronk's own."""

    def __init__(self, config_dirs: Sequence[str | Path] = ()) -> None:
        for folder in config_dirs:
            if not Path(folder).is_dir():
                raise Refused(f"--config-dir {folder} is not a folder.")
        Plugins.instance().register(Source)
        search_path = ConfigSearchPathImpl()
        # Hydra takes the primary config from the first folder that has one, hence its private name.
        for folder in dict.fromkeys(Path(f).resolve() for f in (*config_dirs, "conf", built_in("conf"))):
            search_path.append("main", f"pronk://{folder}")
        search_path.append("schema", "structured://")
        self._loader = ConfigLoaderImpl(search_path)
        self._merged: dict[tuple[str, ...], tuple[dict[str, Any], dict[str, Any]]] = {}

    def options(self, group: str) -> list[str]:
        return [name for name in self._loader.get_group_options(group) if not name.startswith("_")]

    def compose(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """The resolved config of one job. Its `sweep` and `hydra` sections are still in it."""
        return resolve(self.unresolved(overrides))

    def unresolved(self, overrides: Sequence[Override]) -> dict[str, Any]:
        choices, values = self._split(overrides)
        return apply(self._fitted(choices), values)

    def choices(self, overrides: Sequence[Override]) -> dict[str, str]:
        """The option that each group ends up with, leaving out experiment and sweep."""
        chosen = self._merge(self._split(overrides)[0])[1]
        return {group: chosen[group] for group in GROUPS if group not in ADDED_GROUPS}

    def _split(self, overrides: Sequence[Override]) -> tuple[tuple[str, ...], list[Override]]:
        """The choices of groups, as Hydra wants them, and the overrides that set values."""
        choices: dict[str, str] = {}
        values: list[Override] = []
        problems = []
        for override in overrides:
            group, value = override.key_or_group, override.value()
            if group not in GROUPS or override.is_delete() or isinstance(value, dict):
                values.append(override)
                continue
            options = self.options(group)
            spellings = {name.lower(): name for name in options}
            word = str(value).strip().removesuffix(".yaml")
            if chosen := (word if word in options else spellings.get(word.lower().replace("-", "_"))):
                choices[group] = chosen
            elif group == "env" and re.search(r"-v\d+$|:|^[A-Z]", word):
                values.append(parse_override(f"env.id={quote(word)}"))
            else:
                hint = suggest(word, options) or f" Choose from {', '.join(options)}."
                problems.append(f"{group}={value} does not exist.{hint}")
        if problems:
            raise Refused(*problems)
        return tuple(f"{'+' * (group in ADDED_GROUPS)}{group}={quote(name)}" for group, name in choices.items()), values

    def _fitted(self, choices: tuple[str, ...]) -> dict[str, Any]:
        """The merged files. Where an option replaces a preset's, the keys that only the preset's option has go too."""
        tree, chosen = self._merge(choices)
        preset = tuple(choice for choice in choices if choice.startswith("+experiment="))
        if not preset or (usual := self._merge(preset)[1]) == chosen:
            return tree

        def bare(options: dict[str, Any]) -> dict[str, Any]:
            return self._merge(tuple(f"{g}={quote(options[g])}" for g in GROUPS if g not in ADDED_GROUPS))[0]

        before, after, tree = bare(usual), bare(chosen), copy.deepcopy(tree)
        for group in (group for group in GROUPS if group not in ADDED_GROUPS):
            for key in before[group].keys() - after[group].keys():
                tree[group].pop(key, None)
        return tree

    def _merge(self, choices: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
        if choices in self._merged:
            return self._merged[choices]
        repository = self._loader.repository
        try:
            defaults = create_defaults_list(
                repo=repository,
                config_name="pronk",
                overrides_list=[parse_override(choice) for choice in choices],
                prepend_hydra=False,
                skip_missing=False,
            )
            composed = self._loader._compose_config_from_defaults_list(defaults.defaults, repository)
        except (HydraException, OmegaConfBaseException, ValueError, OSError, RecursionError) as error:
            reason = " ".join(str(error).split("\n\n")[0].split())
            raise Refused(f"The config files do not compose: {reason}") from error
        tree: Any = OmegaConf.to_container(composed)
        self._merged[choices] = tree, defaults.overrides.known_choices
        return self._merged[choices]
