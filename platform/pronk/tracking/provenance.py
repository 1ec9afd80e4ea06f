"""What code made a run."""

import subprocess
from importlib import metadata
from pathlib import Path

PACKAGES = ("pronk", "torch", "numpy", "gymnasium", "ray", "mlflow", "hydra-core")


def provenance() -> dict[str, str]:
    """Package versions, and the commit of the launch folder's repository or else of pronk's checkout."""
    tags = {"mlflow.source.name": "pronk"}
    for package in PACKAGES:
        try:
            tags[f"version.{package}"] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    source = Path(__file__).resolve().parents[2]
    for folder in (Path.cwd(), *([source] if source.name == "platform" else [])):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            described = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=10)
        except (OSError, subprocess.SubprocessError):
            continue
        commit, _, dirty = described.stdout.strip().partition("-")
        return tags | {"mlflow.source.git.commit": commit, "pronk.git_dirty": str(bool(dirty))}
    return tags
