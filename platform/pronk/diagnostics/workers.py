"""How many workers are worth having, and where. The summary's advice and `pronk tune` both go by it."""

from pronk.config.sections import CollectionSettings
from pronk.system.process import cores

WAITS = 0.5  # An env waits more than it computes if its worker's process is busy for less than this share of the time.
TARGET_LOAD = 0.7  # the share of the cores that more workers should fill
MOST_THREADS = 256
MOST_PROCESSES = 4  # for each core, since a process costs 150 MB and seconds


def most_even_workers(envs: int, most: float) -> int:
    """Return the largest number of workers, up to `most`, among which the envs divide evenly."""
    return max(count for count in range(1, max(1, int(min(most, envs))) + 1) if envs % count == 0)


def workers_to_fill_cores(side_by_side: int, busy: float, on_ray: bool) -> float:
    """Return how many workers would fill the cores, if each is `busy` for that share. Threads can fill only one GIL."""
    if on_ray:
        return min(TARGET_LOAD * cores() / max(busy, 1e-3), MOST_PROCESSES * cores())
    return min(TARGET_LOAD * side_by_side / max(busy, 1e-3), MOST_THREADS)


def placed(now: CollectionSettings, on_ray: bool, workers: int) -> list[str]:
    """Return the overrides for that many workers side by side. They stay in step with the learner if they are now."""
    if on_ray:
        mode = "ray_async" if now.overlaps else "ray_sync"
    else:
        mode = "local_async" if now.overlaps or workers > 1 else "local_sync"
    lag = [f"collection.fixed_lag={now.fixed_lag}"] if mode.endswith("_async") and not now.free_running else []
    return [*([f"collection={mode}", *lag] if mode != now.name else []), f"collection.workers={workers}"]
