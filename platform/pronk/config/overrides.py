"""Overrides, in Hydra's grammar: reading them, applying them, and filling in `${...}` references."""

import copy
import functools
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pronk.config.files import MAX_DEPTH, MAX_NODES
from pronk.errors import Refused, suggest

TEXT_KEYS = ("run_dir", "name", "resume", "tracking.uri", "tracking.experiment", "tracking.artifacts", "ray.address")


def parse_override(argument: str) -> Override:
    """Parse an override in Hydra's grammar, adding the quotes that people leave off paths and non-ASCII text."""
    if argument == "+sweep":
        argument = "+sweep=default"
    key, equals, value = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise Refused(f"{argument!r} is not an override. Write KEY=VALUE.{suggest(argument, ['+sweep'])}")
    if max(value.count(bracket) for bracket in "[{(") > 1000 or _nesting(value) > MAX_DEPTH:
        raise Refused(f"{key} is nested deeper than the limit of {MAX_DEPTH} levels.")
    name = key.lstrip("+")
    is_text = name in TEXT_KEYS or name.startswith("tracking.tags.")
    is_bare = value[:1] not in "'\"[{" and value != "null"
    if is_bare and name.startswith("policies.load."):
        argument = f"{key}={_as_paths(value)}"
    elif is_bare and (is_text or not value.isascii()):
        argument = f"{key}={','.join(map(quote, [value] if is_text else value.split(',')))}"
    try:
        return copy.deepcopy(_parsed(argument))
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise Refused(f"{key} has a value that cannot be parsed ({reason}). Put text in quotes.") from error


@functools.lru_cache(maxsize=4096)
def _parsed(argument: str) -> Override:
    """Parse an override once. Hydra's parser is slow, and the jobs of a script or a sweep share most overrides."""
    return OverridesParser.create().parse_overrides([argument])[0]


def _as_paths(value: str) -> str:
    """Quote a path, or each of several that have commas between them.

    A comma belongs to a path if that path exists, or if `KEY=` follows, as it does in the names of a sweep's jobs.
    """
    if not _exists(value) and (value.startswith("choice(") or re.search(r",['\"]", value)):
        return value
    pieces = value.split(",")
    paths: list[str] = []
    while pieces:
        counts = range(len(pieces), 0, -1)
        count = next((n for n in counts if _exists(",".join(pieces[:n]))), 0)
        if not count and paths and re.match(r"[\w.]+=", pieces[0]):
            paths[-1] += f",{pieces[0]}"
        else:
            paths.append(",".join(pieces[: count or 1]))
        del pieces[: count or 1]
    return ",".join(path if path == "null" else quote(path) for path in paths)


def _exists(path: str) -> bool:
    with suppress(OSError, RuntimeError):  # The path is too long, or begins with an unknown user's home.
        return Path(path).expanduser().exists()
    return False


def quote(text: str) -> str:
    """Quote text as one value in Hydra's grammar."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text) + "'"


def as_arguments(overrides: Sequence[str] | Mapping[str, Any]) -> list[str]:
    """Return the Python API's overrides as they would be typed."""
    if isinstance(overrides, Mapping):
        return [f"{key}={as_typed(value)}" for key, value in overrides.items()]
    if isinstance(overrides, str) or not all(isinstance(one, str) for one in overrides):
        raise TypeError('overrides is a list of strings, such as ["algo=ppo"], or a mapping, such as {"algo": "ppo"}')
    return list(overrides)


def as_typed(value: Any) -> str:
    """Write a plain or NumPy value in Hydra's grammar. A path becomes its text, and a class or function its name."""
    if isinstance(value, type) or inspect.isfunction(value):
        return quote(f"{value.__module__}:{value.__qualname__}")
    value = (
        value.tolist() if hasattr(value, "tolist") else os.fspath(value) if isinstance(value, os.PathLike) else value
    )
    if not isinstance(value, Mapping | Sequence | int | float | None):
        raise TypeError(f"An override takes numbers, text, lists and mappings, not a {type(value).__name__}.")
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_typed(one)}" for key, one in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ",".join(map(as_typed, value)) + "]"
    return quote(value) if isinstance(value, str) else "null" if value is None else str(value)


def _nesting(value: str) -> int:
    depth = 0
    deepest = 0
    for character in value:
        depth += (character in "[{(") - (character in "]})")
        deepest = max(deepest, depth)
    return deepest


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key as Hydra does: a number in it is a list's index, and a mapping merges at every depth.

    An empty mapping would merge to no effect, so within a section it empties the key instead.
    """
    *parents, last = key.split(".")
    holder: Any = tree
    for name in parents:
        holder = holder.get(name) if isinstance(holder, dict) else None
    if isinstance(holder, dict) and last in holder and _is_plain(holder[last]) and _is_plain(value):
        holder[last] = value  # Most overrides are of this kind, and OmegaConf would build their whole section.
        return
    with _section(tree, key) as section:
        OmegaConf.update(section, key, value, merge=not (parents and value == {}), force_add=True)


def _is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float) or (type(value) is str and "${" not in value)


def _delete(tree: dict[str, Any], key: str) -> None:
    parent, _, last = key.rpartition(".")
    with _section(tree, key) as section:
        holder = OmegaConf.select(section, parent)
        name = int(last) if OmegaConf.is_list(holder) and last.isdecimal() else last
        if not OmegaConf.is_config(holder) or name not in (
            holder.keys() if OmegaConf.is_dict(holder) else range(len(holder))
        ):
            raise Refused(f"~{key} deletes a key that is not there.")
        del holder[name]


@contextmanager
def _section(tree: dict[str, Any], key: str) -> Iterator[DictConfig]:
    """Yield the key's top-level section as an OmegaConf config, then store it. A whole config is slow to build."""
    name = key.partition(".")[0]
    try:
        section = OmegaConf.create({name: tree[name]} if name in tree else {})
        yield section
    except (OmegaConfBaseException, TypeError, ValueError, IndexError) as error:
        raise Refused(f"{key} cannot be set: {str(error).splitlines()[0]}.") from error
    changed: Any = OmegaConf.to_container(section)
    if name not in changed:
        tree.pop(name, None)
    tree.update(changed)


def apply(tree: Mapping[str, Any], overrides: Sequence[Override]) -> dict[str, Any]:
    """Return a copy of `tree` with value overrides applied."""
    changed = copy.deepcopy(dict(tree))
    for override in overrides:
        if override.package is not None:
            raise Refused(f"{override.key_or_group} is not a group, so it takes no @{override.package}.")
        if override.is_delete():
            _delete(changed, override.key_or_group)
        else:
            assign(changed, override.key_or_group, override.value())
    return changed


class Resolver:
    """A resolver of `${...}` references, for one config after another. They all get the same `${now:...}`."""

    def __init__(self) -> None:
        if not OmegaConf.has_resolver("now"):
            setup_globals()
        self._config = OmegaConf.create()
        self._held: dict[str, str] = {}

    def __call__(self, tree: dict[str, Any]) -> dict[str, Any]:
        try:
            _check_references(tree)
            self._hold(tree)
            resolved: Any = OmegaConf.to_container(self._config, resolve=True, throw_on_missing=True)
        except (OmegaConfBaseException, RecursionError) as error:
            key = getattr(error, "full_key", None) or "A reference"
            reason = str(error).splitlines()[0]
            if "HydraConfig" in reason:
                reason = "pronk has no ${hydra:...}. Use a key such as ${algo.name}, or ${now:...} or ${oc.env:PWD}."
            raise Refused(f"{key} cannot be resolved: {reason}") from error
        return {name: resolved[name] for name in tree}

    def _hold(self, tree: dict[str, Any]) -> None:
        """Load a config, and build only the sections that differ from the last one's, since OmegaConf is slow."""
        texts = {name: repr(section) for name, section in tree.items()}
        for name in [name for name, text in self._held.items() if texts.get(name) != text]:
            del self._config[name], self._held[name]
        for name in [name for name in tree if name not in self._held]:
            self._config[name] = tree[name]
            self._held[name] = texts[name]


def resolve(tree: dict[str, Any]) -> dict[str, Any]:
    text = repr(tree)
    return Resolver()(tree) if "${" in text or "???" in text else copy.deepcopy(tree)


def _check_references(tree: dict[str, Any]) -> None:
    """Refuse references that expand past the limit, since they multiply as YAML's aliases do."""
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
