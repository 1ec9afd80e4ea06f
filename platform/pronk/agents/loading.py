"""Find a run's stored policies."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pronk.agents.saved import SavedPolicy
from pronk.errors import Refused, suggest
from pronk.store import archive, checkpoints
from pronk.store.folder import Folder

log = logging.getLogger("pronk")


def read_policies(run: str | Path, checkpoint: str) -> dict[str, Any]:
    """Return the stored policies of a run's folder, or of one checkpoint file."""
    if checkpoint not in ("last", "best"):
        raise Refused(f"The checkpoint is last or best, not {checkpoint}.")
    path = Path(run).expanduser()
    if path.is_file():
        return archive.read(path)["policies"]
    folder = Folder.open(path)
    if folder.is_sweep:
        raise Refused(f"{run} is a sweep. Name one of its runs, such as {folder.jobs[0].path}.")
    saved = checkpoints.Checkpoints(folder.path)
    final = folder.path / "policy.pt"
    if checkpoint == "best":
        state = archive.read(saved.best) if saved.best.exists() else None
    else:
        try:
            state = saved.latest()
        except Refused as refusal:
            if not final.exists():
                raise
            log.warning("%s Using %s.", refusal, final)
            state = None
        if state is None:
            state = archive.read(final) if final.exists() else None
        else:  # The newest checkpoint may have been deleted.
            with suppress(Refused):  # `policy.pt` may be missing or damaged.
                state = max(state, archive.read(final), key=lambda one: one["env_steps"])
    if state is None:
        raise Refused(f"{run} has no {checkpoint} checkpoint.")
    return state["policies"]


def pick_policy(policies: Mapping[str, Any], name: str | None) -> Any:
    if name is None and len(policies) == 1:
        return next(iter(policies.values()))
    if name is None or name not in policies:
        raise Refused(f"The run has the policies {', '.join(policies)}. Name one.{suggest(name or '', policies)}")
    return policies[name]


def load_policy(run_dir: str | Path, checkpoint: str = "last", policy: str | None = None) -> SavedPolicy:
    """Load the `last` or `best` policy of a run. If the run has several, `policy` names one."""
    return SavedPolicy(pick_policy(read_policies(run_dir, checkpoint), policy))
