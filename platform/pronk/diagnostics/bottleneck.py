"""What holds a run back, from the time that each stage was busy."""

from collections.abc import Mapping

from pronk.config.schema import Config
from pronk.diagnostics.workers import WAITS, most_even_workers, placed, workers_to_fill_cores
from pronk.system.process import cores

QUICK_STEP = 250e-6  # seconds for all of a worker's envs, below which most of it is the cost of the calls
AFTER_FALLBACK = "The learner fell back to torch, which is several times slower. Mend what the back end's line names."


def busy_shares(config: Config, seconds: Mapping[str, float], elapsed: float) -> dict[str, float]:
    """Return the share of the time in which each stage's average thread or worker had work."""
    busy = {
        "collect": (seconds["env"] + seconds["act"]) / config.collection.side_by_side,
        "load": seconds["load"] / max(1, config.pipeline.loader_threads),
        "learn": seconds["update"],
    }
    return {stage: min(1.0, value / elapsed) for stage, value in busy.items()}


def explain(
    config: Config, seconds: Mapping[str, float], elapsed: float, sampled: int
) -> tuple[str | None, str | None]:
    """Return the bottleneck (`env`, `acting`, `loader` or `learner`), and a sentence on what would help."""
    if not seconds["env"]:
        return None, None
    shares = busy_shares(config, seconds, elapsed)
    stage = max(shares, key=shares.__getitem__)
    if stage == "collect":
        return "env" if seconds["env"] >= seconds["act"] else "acting", _collection_advice(config, seconds, sampled)
    if stage == "load":
        threads = config.pipeline.loader_threads
        return "loader", f"Try pipeline.loader_threads={threads * 2}." if threads else "Try pipeline=threaded."
    return "learner", _learner_advice(config, shares["collect"])


def _collection_advice(config: Config, seconds: Mapping[str, float], sampled: int) -> str:
    now = config.collection
    spent = seconds["env"] + seconds["act"]
    side_by_side = now.side_by_side
    busy = seconds["collect_cpu"] / spent
    if busy < WAITS and (room := workers_to_fill_cores(side_by_side, busy, now.on_ray)) >= 2 * side_by_side:
        why = "since the env waits more than it computes"
        if (workers := most_even_workers(now.num_envs, room)) > side_by_side:
            return f"Try {' '.join(placed(now, now.on_ray, workers))}, {why}."
        return f"Try collection.workers={now.workers * 2} collection.num_envs={now.num_envs * 2}, {why}."
    if spent * now.envs_per_worker < QUICK_STEP * sampled:
        return f"Try collection.num_envs={now.num_envs * 2}, since a step of so few envs is mostly overhead."
    workers = most_even_workers(now.num_envs, cores())
    if workers > (now.workers if now.on_ray else 1) and side_by_side <= cores():
        return f"Try {' '.join(placed(now, True, workers))}."
    return "Try pronk tune, or more cores."


def _learner_advice(config: Config, collecting: float) -> str:
    if advice := config.algo.speed_advice(config.job_settings):
        return advice
    if not config.collection.overlaps and collecting > 0.2 and cores() > 1:
        return "Try collection=ray_async, which collects while it learns."
    if config.pipeline.uses > 1:
        return f"Try pipeline.uses={config.pipeline.uses - 1}."
    if config.pipeline.replay_ratio:
        return f"Try pipeline.replay_ratio={config.pipeline.replay_ratio / 2:g}."
    return f"Try pipeline.batch_size={config.batch_size * 2}, a GPU, or learners=allreduce with more cores."
