"""A stored run's config, with overrides on top and its secrets found again."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.config.checks import validate
from pronk.config.overrides import apply, resolve
from pronk.config.schema import Config
from pronk.config.secrets import fill, find_references, unset_variables
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.text.redaction import Path, leaves


def stored_config(folder: Folder) -> Config:
    """Return a run's config as its file has it, with no secret filled in."""
    stored = folder.read_config()
    try:
        return dataclasses.replace(validate(stored, _references(stored)), detours=folder.manifest.get("detours", {}))
    except Refused as refusal:
        raise Refused(*(f"{folder.path / 'config.yaml'}: {problem}" for problem in refusal.problems)) from refusal


def reopen(
    stored: dict[str, Any],
    overrides: Sequence[Override],
    secrets: Mapping[Path, Any] | None = None,
    learns: bool = True,
) -> Config:
    """Apply overrides to a stored config, and fill in its secrets.

    A secret that cannot be found stays a stand-in, which `refuse_stand_ins` asks for.
    """
    written = apply(stored, overrides)
    filled = apply(written, [])
    unset = unset_variables(written)
    fill(filled, unset)
    resolved = resolve(filled)
    fill(resolved, secrets or {})
    kept = {path: text for path, text in _references(written).items() if path in unset or path in (secrets or {})}
    return validate(resolved, kept | find_references(written, resolved), learns)


def _references(tree: Mapping[str, Any]) -> dict[Path, str]:
    return {path: value for path, value in leaves(tree) if isinstance(value, str) and "${" in value}
