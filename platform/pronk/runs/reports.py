"""The metrics' names, and how each is worked out."""

import math
from statistics import fmean
from typing import TYPE_CHECKING

from pronk.collection.evaluation import Evaluation
from pronk.config.algorithms import NoAdvantageSettings
from pronk.config.schema import Config
from pronk.diagnostics import bottleneck
from pronk.store.metrics import RETURN, Row, last_100_name

if TYPE_CHECKING:
    from pronk.learners.loop import Learner

COUNTS = ("sampled", "dropped", "in_flight", "replayed", "lost_rollouts", "worker_restarts", "broadcasts")
BYTES = ("rollout_bytes", "broadcast_bytes")


def training(config: Config, learner: "Learner", train_seconds: float, elapsed: float, before: Row) -> Row:
    """Return a report's row of training metrics.

    `elapsed` is the part of `train_seconds` that the learner's ledger covers, and `before` is the last report.
    """
    progress = learner.progress
    policies = learner.policies
    counts = progress.counts()
    seconds = learner.ledger.seconds()
    row: Row = {
        "env_steps": progress.env_steps,
        "train_seconds": train_seconds,
        "speed/steps_per_second": progress.env_steps / train_seconds,
        "speed/updates": progress.updates,
        "episode/count": progress.episodes,
    }
    row |= _episodes(config, learner, before)
    row |= {f"env/{name}": value for name, value in config.env.attributes_at(progress.env_steps).items()}
    by_policy = progress.means.take()
    for name in policies.learning:
        algorithm = policies.trainers[name].algorithm
        settings = {"lr": algorithm.learning_rate("main")}
        if not isinstance(algorithm.settings, NoAdvantageSettings):
            settings["entropy_coeff"] = algorithm.settings.entropy_coeff(progress.env_steps)
        settings |= policies.trainers[name].counters()
        by_policy |= {f"policy/{name}/algo/{key}": value for key, value in settings.items()}
    row |= _across_policies(by_policy, keep_each=len(policies.trainers) > 1)
    if config.env.has_agents:
        row["speed/agent_steps"] = sum(counts[f"agent_steps/{name}"] for name in policies.trainers)
    for name in policies.trainers if len(policies.trainers) > 1 else ():
        row[f"policy/{name}/agent_steps"] = counts[f"agent_steps/{name}"]
    row |= {f"league/{name}": value for name, value in (learner.league.metrics() if learner.league else {}).items()}
    row["pipeline/lag_max"] = progress.lag_max
    row |= {f"pipeline/{name}": counts[name] for name in (*COUNTS, *(BYTES if config.collection.on_ray else ()))}
    row |= {f"pipeline/{name}_queue": len(queue) for name, queue in learner.pipeline.queues.items()}
    if replay := learner.pipeline.replay:
        row["pipeline/replay_rows"] = replay.rows
    row |= {f"pipeline/{name}_seconds": value for name, value in seconds.items()}
    for stage, share in bottleneck.busy_shares(config, seconds, elapsed).items():
        row |= {f"pipeline/{stage}_busy": share, f"pipeline/{stage}_waiting": 1 - share}
    row |= {f"learners/{name}": value for name, value in learner.scheme.metrics().items()}
    return {name: value for name, value in row.items() if math.isfinite(value)}


def _episodes(config: Config, learner: "Learner", before: Row) -> Row:
    progress = learner.progress
    policies = learner.policies
    if (return_mean := progress.return_mean(config.policies.scored)) is None:
        return {}
    steady = {RETURN: return_mean, "episode/length_mean": fmean(progress.lengths)}
    steady |= {f"episode/{name}": value for name, value in progress.last_info.means(config.env).items()}
    for name in policies.trainers if len(policies.trainers) > 1 else ():
        if policies.players[name] == name:
            steady[f"policy/{name}/{RETURN}"] = fmean(progress.returns[name])
    if recent := progress.recent.take():
        recent[RETURN] = fmean(recent[f"policy/{name}/{RETURN}"] for name in config.policies.scored)
    return episode_means(steady, recent, before)


def episode_means(steady: Row, recent: Row, before: Row) -> Row:
    """Name the means of the last 100 episodes, and of those since the last report, which repeat if none has ended."""
    row = {name: recent.get(name, before.get(name, value)) for name, value in steady.items()}
    return row | {last_100_name(name): value for name, value in steady.items()}


def evaluation(played: Evaluation, prefix: str = "eval") -> Row:
    means = {"return_mean": played.return_mean, "length_mean": played.length_mean, "capped": played.capped}
    row = {f"{prefix}/{name}": value for name, value in (played.info | means).items() if math.isfinite(value)}
    if len(played.policy_returns) > 1:
        row |= {f"policy/{name}/{prefix}/return_mean": played.policy_mean(name) for name in played.policy_returns}
    for name, variant in played.variants.items():
        row |= evaluation(variant, f"{prefix}/{name}")
    return row


def _across_policies(values: Row, keep_each: bool) -> Row:
    """Average each `policy/NAME/METRIC` over the policies, as plain `METRIC`."""
    row: Row = {}
    shared: dict[str, list[float]] = {}
    for key, value in values.items():
        if key.startswith("policy/"):
            shared.setdefault(key.split("/", 2)[2], []).append(value)
        if keep_each or not key.startswith("policy/"):
            row[key] = value
    return {key: fmean(each) for key, each in shared.items()} | row
