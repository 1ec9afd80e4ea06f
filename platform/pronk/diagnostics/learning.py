"""Whether a run has failed to learn, and the likely causes, each with an override to try."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from pronk.agents.blueprint import Blueprint
from pronk.config.schema import Config
from pronk.store.metrics import Row, settled
from pronk.tracking.display import number

FEWEST_UPDATES = 20  # A shorter run is not meant to learn.
HIGH_LAG = 8.0  # versions
HIGH_KL = 0.1  # nats from the acting policy, at which any lag is too much
COLLAPSED = 0.1  # of a uniform choice's entropy, or of a Gaussian's first deviation
CHANCE = 0.3  # of the episodes' deviation: about three standard errors of a mean of 100
FAR = 100  # times another return, at which one has run away
POOR_FIT = 0.1  # explained variance


@dataclass(frozen=True)
class History:
    """What a finished run leaves for the diagnosis to read."""

    config: Config
    blueprint: Blueprint  # of a policy that learns
    rows: Sequence[Row]
    first_return: float | None  # the mean before it had learned; None if there is no fair figure
    last_returns: Sequence[float]  # of the last training episodes
    solved_at: float | None  # the env's reward threshold

    def late(self, metric: str) -> float:
        """Return a metric's mean over the second half of the run, or else NaN, which fails every comparison."""
        half = self.rows[-1]["env_steps"] / 2
        values = [row[metric] for row in self.rows if metric in row and row["env_steps"] >= half]
        return fmean(values) if values else math.nan


def diagnose(run: History) -> list[str]:
    """Return a line on what is wrong and one on each likely cause, or no lines if the run looks sound."""
    if run.first_return is None or run.rows[-1].get("speed/updates", 0) < FEWEST_UPDATES:
        return []
    stall = _stall(run, run.first_return)
    causes = [*_lag(run), *_entropy(run), *_critic(run)]
    if stall and _has_run_away(run):
        return [stall, _runaway_advice(run)] if _still_runs_away(run, run.first_return) else []
    if stall and _has_fallen(run, run.first_return):
        return [stall, *causes, _step_size_advice(run)]
    lines = [*([stall, *(causes or _other_cause(run))] if stall else ()), *_greedy_gap(run, run.first_return)]
    return list(dict.fromkeys(lines))


def _has_run_away(run: History) -> bool:
    if run.config.model.tame_runaways:
        return any("algo/runaway_share" in row for row in run.rows)
    return min(run.last_returns) < FAR * max(run.last_returns) < 0


def _still_runs_away(run: History, first: float) -> bool:
    """Check only the newest return, since one early runaway episode can set the mean of the last hundred."""
    return run.rows[-1].get("eval/return_mean", run.last_returns[-1]) < first / FAR


def _runaway_advice(run: History) -> str:
    mend = "model.tame_runaways=true"
    if run.config.model.tame_runaways:
        narrower = f"model.log_std={run.blueprint.log_std - 1:g}" if run.blueprint.spaces.actions.low else "more steps"
        mend = f"{narrower} or algo.gamma=0.95, or end an episode once it is past saving"
    return f"Costs have run away: they grow through an episode, and the policy does not hold them. Try {mend}."


def _has_fallen(run: History, first: float) -> bool:
    return first - fmean(run.last_returns) > CHANCE * pstdev(run.last_returns)


def _stall(run: History, first: float) -> str | None:
    """Describe how the return has failed to rise, or return None if it has risen.

    A gain counts once it is past chance. Under high lag, it must also pass the episodes' own spread.
    """
    config = run.config
    last = fmean(run.last_returns)
    spread = pstdev(run.last_returns)
    # These returns need not rise: the opponents learn too, the task gets harder, or the policy came trained.
    if config.env.has_agents or config.env.schedule or config.policies.load:
        return None
    if run.solved_at is not None and last >= run.solved_at:
        return None
    returns = [row.get("episode/return_mean", last) for row in settled(run.rows)]
    best = max(returns[len(returns) // 10 :])
    level = fmean(returns[-1 - len(returns) // 10 :])
    if best - last > max((best - first) / 2, spread) and best - first > spread:
        return f"The return rose from {number(first)} to {number(best)}, and fell back to {number(last)}."
    if level - first <= spread * (1 if any(_lag(run)) else CHANCE):
        return f"The return began at {number(first)}, and is now {number(last)}."
    return None


def _lag(run: History) -> Iterator[str]:
    lag = run.late("pipeline/lag_mean")
    pipeline = run.config.pipeline
    if lag >= HIGH_LAG * run.config.lag_of_a_version or (lag >= 1 and run.late("loss/kl") > HIGH_KL):
        mend = "collection=local_sync pipeline=direct"
        if pipeline.broadcast_interval > 1:
            mend = "pipeline.broadcast_interval=1"
        elif run.config.collection.fixed_lag:
            mend = "collection.fixed_lag=0"
        yield f"Lag is high: its data is {lag:.1f} updates old. Try {mend}."


def _entropy(run: History) -> Iterator[str]:
    actions = run.blueprint.spaces.actions
    entropy = run.late("loss/entropy")
    algo = run.config.algo
    narrow = 0.5 * math.log(2 * math.pi * math.e) + run.blueprint.log_std + math.log(COLLAPSED)
    collapsed = entropy < COLLAPSED * sum(map(math.log, actions.sizes)) + narrow * len(actions.low)
    if collapsed and run.blueprint.acting_kind == "plain":  # SAC holds its entropy at a target.
        yield (
            f"Entropy has collapsed to {entropy:.2g}, so it no longer explores. "
            f"Try algo.lr={min(algo.lr.peak / 3, 1e-3):.1g} {algo.exploration_advice(run.config.total_steps)}."
        )


def _critic(run: History) -> Iterator[str]:
    config = run.config
    fit = run.late("loss/explained_variance")
    if fit < POOR_FIT and pstdev(run.last_returns):  # If all returns are equal, there is nothing to explain.
        mends = {
            "algo.value_coeff=0.5": config.algo.value_coeff < 0.1,
            "algo.value_clip=null": getattr(config.algo, "value_clip", None) is not None,
            "model.normalize_rewards=true": not (config.model.normalize_rewards or config.model.clip_rewards),
            "model.normalize_observations=true": not config.model.normalize_observations,
            "algo.lr=3e-4": not 1e-4 <= config.algo.lr.peak <= 1e-2,
            "model.memory=auto, if the observation hides part of the state": run.blueprint.memory == "none",
            f"algo.gamma={config.algo.gamma**5:.2g}": True,
        }
        mend = next(override for override, applies in mends.items() if applies)
        yield f"The critic explains nothing: its explained variance is {fit:.2f}. Try {mend}."


def _step_size_advice(run: History) -> str:
    algo = run.config.algo
    nearer = f", or algo.gamma={algo.gamma**10:.2g}" if algo.gamma > 0.9 else ""
    return (
        f"It is worse than at first, as when a policy outruns its critic. Try algo.lr={algo.lr.peak / 6:.1g}{nearer}."
    )


def _other_cause(run: History) -> list[str]:
    longer = f"total_steps={run.config.total_steps * 4}"
    if not pstdev(run.last_returns):
        return [
            "Every episode has the same return, so there is nothing to learn from. "
            f"Try {run.config.algo.exploration_advice(run.config.total_steps)} {longer}, "
            f"{'algo.curiosity=1, ' * (not run.config.algo.is_curious)}or a denser reward."
        ]
    if run.config.algo.draws() or run.blueprint.acting_kind == "values":
        return [f"Try {longer}, a lower algo.lr, or {run.config.algo.exploration_advice(run.config.total_steps)}."]
    return [f"Lag, entropy and the critic look sound. Try {longer}, or search for settings with +sweep=search."]


def _greedy_gap(run: History, first: float) -> Iterator[str]:
    last = fmean(run.last_returns)
    evaluated = run.rows[-1].get("eval/return_mean", math.nan)
    far = max((last - first) / 2, pstdev(run.last_returns), 0.1 * abs(last))
    if run.config.eval.greedy and run.blueprint.acting_kind != "values" and last - evaluated > far:
        yield f"The greedy evaluation, {number(evaluated)}, is far below the training return, {number(last)}."
        if lag := [*_lag(run)]:  # The training return is then that of older weights.
            yield from ["The last updates may have undone what it learned.", *lag]
        else:
            yield "The policy relies on its randomness. Try eval.greedy=false, and act with greedy=False."
