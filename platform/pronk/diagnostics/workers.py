"""How many workers are worth having, and where. The summary's advice and `pronk tune` both go by it."""

from pronk.config.sections import CollectionSettings
from pronk.system.process import cores

WAITS = 0.5  # an env whose worker's process is busy for less of its time than this waits more than it computes
FULL = 0.7  # the share of the cores that more workers should fill
MOST_THREADS = 256
MOST_PROCESSES = 4  # for each core, since a process costs 150 MB and seconds


def even_share(envs: int, most: float) -> int:
    """The most workers, up to that, among which the envs share evenly."""
    return max(count for count in range(1, max(1, int(min(most, envs))) + 1) if envs % count == 0)


def room_for(side_by_side: int, busy: float, on_ray: bool) -> float:
    """Workers that would fill the cores, if each of those processes is `busy` now. Threads have one GIL to fill."""
    if on_ray:
        return min(FULL * cores() / max(busy, 1e-3), MOST_PROCESSES * cores())
    return min(FULL * side_by_side / max(busy, 1e-3), MOST_THREADS)


def placed(now: CollectionSettings, on_ray: bool, workers: int) -> list[str]:
    """Overrides for that many workers side by side, in step with the learner if they are now."""
    if on_ray:
        mode = "ray_async" if now.overlaps else "ray_sync"
    else:
        mode = "local_async" if now.overlaps or workers > 1 else "local_sync"
    lag = [f"collection.fixed_lag={now.fixed_lag}"] if mode.endswith("_async") and not now.free_running else []
    return [*([f"collection={mode}", *lag] if mode != now.name else []), f"collection.workers={workers}"]
