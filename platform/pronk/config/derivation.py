"""How a config's values came about, which its resolved form no longer shows. Comparisons group and name runs by it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.config.overrides import resolve
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.text.redaction import redacted

REFERENCE = re.compile(r"\$\{\s*[\w.\[\]]+\s*\}")  # a reference to another key
# This matches a reference to a key that differs between the runs of one setting.
RUN_REFERENCE = re.compile(r"\$\{\s*\.*(seed|run_dir|name)\s*\}")
SEED = "${seed}"


def derivation(unresolved: Mapping[str, Any], options: Mapping[str, str], values: Sequence[Override]) -> dict[str, Any]:
    """Record which keys were typed and which follow others.

    `options` are the groups' options that were typed, and `values` are the other overrides.
    """
    tree = {name: section for name, section in unresolved.items() if name not in ("hydra", "sweep")}
    derived = [key for key, value in flatten(tree).items() if REFERENCE.search(str(value))]
    typed = flatten({one.key_or_group: one.value() for one in values})
    return {
        "options": dict(options),
        "typed": [key for key in typed if key not in derived],
        "derived": derived,
        "by_run": _by_run(tree) if RUN_REFERENCE.search(repr(tree)) else {},
    }


def _by_run(tree: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, for each key that follows the seed, folder or name, its `value` and a `rule` that all seeds share."""
    own = flatten(redacted(resolve(tree)))
    texts = flatten(redacted(tree))
    try:
        first, second = (
            flatten(redacted(resolve(tree | {"seed": seed, "run_dir": f"run{seed}", "name": f"run{seed}"})))
            for seed in (0, 1)
        )
    except Refused:  # The seed picks from a table that lacks 0 or 1, so each such key is known by its text.
        following = [key for key in own if RUN_REFERENCE.search(str(texts.get(key)))]
        return {key: {"value": own[key], "rule": str(texts[key])} for key in following}
    rules = {}
    for key in own.keys() - {"seed", "run_dir", "name"}:
        if not own[key] == first.get(key) == second.get(key):
            text = texts.get(key)
            is_plain = isinstance(text, str) and SEED in text and "${" not in text.replace(SEED, "")
            rules[key] = {"value": own[key], "rule": text if is_plain else f"{first.get(key)}|{second.get(key)}|..."}
    return rules
