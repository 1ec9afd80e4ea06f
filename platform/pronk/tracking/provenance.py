"""What made a run: its command, its commit and its packages."""

import contextlib
import functools
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from pronk.config.overrides import parse_override
from pronk.config.secrets import storable

PACKAGES = ("pronk", "torch", "numpy", "numba", "gymnasium", "ray", "mlflow", "hydra-core")
ENV_PACKAGES = ("ale-py", "box2d", "envpool", "minatar", "minigrid", "mujoco", "pettingzoo")


def find_origin(
    arguments: Sequence[str] | None = None, config_dirs: Sequence[str | Path] = (), *flags: str
) -> dict[str, Any]:
    """Return a run's versions, command and commit. The commit is the launch folder's, or else pronk's checkout's."""
    origin: dict[str, Any] = {"versions": dict(_versions())}
    if arguments is not None:
        folders = [f"--config-dir={folder}" for folder in config_dirs]
        origin["command"] = shlex.join(["pronk", *flags, *folders, *map(storable, map(parse_override, arguments))])
    source = Path(__file__).resolve().parents[2]
    for folder in (Path.cwd(), *([source] if source.name == "platform" else [])):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            described = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=10)
            commit, _, dirty = described.stdout.strip().partition("-")
            return origin | {"commit": commit, "dirty": bool(dirty)}
    return origin


@functools.cache
def _versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES + ENV_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def as_tags(origin: Mapping[str, Any]) -> dict[str, str]:
    names = {"command": "pronk.command", "commit": "mlflow.source.git.commit", "dirty": "pronk.git_dirty"}
    tags = {tag: str(origin[key]) for key, tag in names.items() if key in origin} | {"mlflow.source.name": "pronk"}
    return tags | {f"version.{package}": version for package, version in origin["versions"].items()}


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if then.get("commit") != now.get("commit"):
        yield f"It was made at commit {then.get('commit', 'none')[:10]}, and this is {now.get('commit', 'none')[:10]}."
    elif then.get("dirty") or now.get("dirty"):
        yield "There were or are uncommitted changes, so the code may differ."
    for package, version in then["versions"].items():
        if now["versions"].get(package, version) != version:
            yield f"It was made with {package} {version}, and this is {now['versions'][package]}."
