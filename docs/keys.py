"""Writes `keys.md` from the files in `conf/`: `make docs`."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

DOCS = Path(__file__).resolve().parent
CONF = DOCS.parent / "conf"
GROUPS = ("algo", "collection", "pipeline", "learners", "env", "model", "engine")
KEY = re.compile(r"( *)(\w+):(?: +([^#]+?))?(?: +# (.*))?")
INTRO = """# Keys

`make docs` writes this page from [`conf/`](../conf). A default names the options that have it, unless all do.
An algorithm's defaults [depend on the env](algorithms.md#defaults), and these are for vectors and discrete actions.
`--cfg` prints a job's own.
"""


def lines_of(file: Path) -> Iterator[tuple[str, str, str]]:
    """Each key that a file sets, after those of the files that it extends, with its value as typed and its comment."""
    for name in yaml.safe_load(file.read_text()).get("defaults", ()):
        if isinstance(name, str) and name != "_self_" and "/" not in name:
            yield from lines_of(file.with_stem(name))
    is_global = file.parent == CONF or "@package _global_" in file.read_text()
    path = [] if is_global else [file.parent.name]
    depth = len(path)
    for match in filter(None, map(KEY.fullmatch, file.read_text().splitlines())):
        indent, name, value, comment = match.groups()
        path[depth + len(indent) // 2 :] = [name]
        if value and not {"defaults", "defaults_for"} & set(path):
            yield ".".join(path), value, comment


def table(files: list[Path]) -> str:
    rows: dict[tuple[str, str], dict[str, list[str]]] = {}
    for file in files:
        keys: dict[str, tuple[str, str]] = {}
        for key, value, comment in lines_of(file):
            keys[key] = value, keys[key][1] if key in keys else comment
        for key, (value, meaning) in keys.items():
            if meaning:
                rows.setdefault((key, meaning), {}).setdefault(value, []).append(file.stem)
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for (key, meaning), values in sorted(rows.items(), key=lambda row: [key for key, _ in rows].index(row[0][0])):
        everywhere = list(values.values()) == [[file.stem for file in files]]
        defaults = "; ".join(f"`{value}`" + f" ({', '.join(who)})" * (not everywhere) for value, who in values.items())
        text = re.sub(r"[*|_]", r"\\\g<0>", meaning)
        lines.append(f"| `{key}` | {defaults} | {text} |")
    return "\n".join(lines)


def page() -> str:
    sections = [INTRO, f"## Of every job\n\n{table([CONF / 'pronk.yaml'])}\n"]
    for group in GROUPS:
        options = sorted((CONF / group).glob("[a-z]*.yaml"))
        bases = [file for file in options if "defaults" not in yaml.safe_load(file.read_text())]
        names = ", ".join(f"`{file.stem}`" for file in options)
        listed = bases if group in ("env", "model") else options  # their other options only set a value or two
        sections.append(f"## {group}\n\nThe options are {names}.\n\n{table(listed)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    (DOCS / "keys.md").write_text(page())
