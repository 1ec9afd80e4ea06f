"""A config's secrets reach the job, and never its files. Those hold a `${oc.env:...}` reference, or else a stand-in."""

import functools
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.config.overrides import as_typed
from pronk.config.schema import Config
from pronk.config.values import dump, flatten
from pronk.errors import Refused
from pronk.internals.hydra import plain_value
from pronk.text.redaction import HIDDEN, Path, leaves, redacted, remember, secrets_in

VARIABLE = re.compile(r"\$\{oc\.env:(\w+)\}")


def find_references(unresolved: Mapping[str, Any], resolved: Mapping[str, Any]) -> dict[Path, str]:
    """Return what to store for each value that has a secret in it by way of `${...}`."""
    values = dict(leaves(resolved))
    written = dict(leaves(unresolved))
    read = [one for text in written.values() for one in re.findall(r"\$\{oc\.env:(\w+),? *([^{}]*)", str(text))]
    variables = {name: os.environ.get(name, default) for name, default in read}
    remember(variables)  # A variable's name may mark a secret too.
    secrets = {*_listed(resolved), *_listed(variables)}
    references = {}
    for path, value in values.items():
        text = written.get(path)
        if isinstance(text, str) and "${" in text and any(secret in str(value) for secret in secrets):
            text = re.sub(r"\$\{([\w.]+)\}", lambda match: _inlined(match, written), text)
            text = re.sub(r"(\$\{oc\.env:\w+),[^{}]*\}", r"\1}", text)  # A default would be a secret too.
            plain = re.sub(r"\$\{[\w.:]+\}", "", text)
            references[path] = HIDDEN if "${" in plain or any(one in plain for one in secrets - {HIDDEN}) else text
    return references


def _listed(tree: Any, path: Path = ()) -> list[str]:
    return [secret for secrets in secrets_in(tree, path).values() for secret in secrets]


def _inlined(match: re.Match[str], written: Mapping[Path, Any]) -> str:
    """Replace a reference into a user's own group with what stands there, since such groups are not stored."""
    path = tuple(match[1].split("."))
    return match[0] if path[0] in Config.__dataclass_fields__ else str(written.get(path, "${"))


def stored_form(config: Config) -> dict[str, Any]:
    tree = redacted(dump(config))
    present = dict(leaves(tree))
    fill(tree, {path: text for path, text in config.references.items() if path in present})
    return tree


def secrets_of(config: Config) -> dict[Path, Any]:
    """Return the values that a config's stored form lacks."""
    stored = dict(leaves(stored_form(config)))
    return {path: value for path, value in leaves(dump(config)) if stored[path] != value and value != HIDDEN}


def fingerprints(tree: Mapping[str, Any]) -> dict[str, str]:
    """Return, for each key that has a typed secret, a few characters that tell one value from another.

    They are slow to work out, and too short to single out a guess.
    """
    prints = {}
    for key, value in flatten({name: one for name, one in tree.items() if name not in ("tracking", "ray")}).items():
        secrets = _listed(value, tuple(key.split(".")))
        if secrets and HIDDEN not in secrets:
            prints[key] = _fingerprint(repr(secrets), key)
    return prints


def typed_fingerprints(config: Config) -> dict[str, str]:
    """Return the fingerprints of the typed secrets. One from an environment variable is known by its name instead."""
    tree = stored_form(config)
    fill(tree, {path: one for path, one in secrets_of(config).items() if path not in config.references})
    return fingerprints(tree)


@functools.lru_cache
def _fingerprint(text: str, salt: str) -> str:
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=3).hex()


def fill(tree: dict[str, Any], values: Mapping[Path, Any]) -> None:
    for (*parents, last), value in values.items():
        holder: Any = tree
        for key in parents:
            holder = holder[key]
        holder[last] = value


def unset_variables(tree: Mapping[str, Any]) -> dict[Path, str]:
    """Return a stand-in for each reference to an environment variable that is not set here."""
    texts = {path: value for path, value in leaves(tree) if isinstance(value, str)}
    return {path: HIDDEN for path, text in texts.items() if set(VARIABLE.findall(text)) - os.environ.keys()}


def refuse_stand_ins(config: Config, sections: Collection[str] | None = None) -> None:
    """Refuse a config that still has a stand-in for a secret.

    The tracking URI is left to the store, which may find it in MLFLOW_TRACKING_URI.
    """
    problems = []
    secrets = secrets_in(dump(config))
    for path, value in leaves(dump(config)):
        reference = config.references.get(path, "")
        needed = path[0] != "tracking" if sections is None else path[0] in sections
        if needed and (HIDDEN in secrets.get(path, ()) or (reference and value == HIDDEN)):
            key = ".".join(map(str, path))
            names = " and ".join(VARIABLE.findall(reference))
            instead = f", or set the environment variable {names}" if names else ""
            problems.append(f"{key} has a secret, which is never stored. Give {key}=VALUE again{instead}.")
    if problems:
        raise Refused(*problems)


def _plain(override: Override) -> Any:
    """Return an override's value, or the list of its choices if it is a sweep."""
    return list(override.sweep_iterator(plain_value)) if override.is_choice_sweep() else override.value()


def has_secret(override: Override) -> bool:
    path = tuple(override.key_or_group.split("."))
    return bool(secrets_in(_plain(override), path))


def storable(override: Override) -> str:
    """Return an override as it was typed, or with a stand-in if it has a secret."""
    if not has_secret(override):
        return str(override.input_line)
    path = tuple(override.key_or_group.split("."))
    value = redacted(_plain(override), path)
    return f"{override.get_key_element()}={as_typed(value)[1:-1] if override.is_sweep_override() else as_typed(value)}"
