"""Short timed trials of where a job's workers run, how many there are, and how many threads its learner has."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pronk.config.schema import Config
from pronk.diagnostics.workers import (
    MOST_PROCESSES,
    MOST_THREADS,
    WAITS,
    most_even_workers,
    placed,
    workers_to_fill_cores,
)
from pronk.engines import session
from pronk.errors import Refused
from pronk.runs.callback import Callback
from pronk.runs.preflight.random_play import try_env
from pronk.runs.signals import Signals
from pronk.system.process import cores

BUDGET = 95.0  # seconds, after which no trial begins
WARM_UP = 0.5  # seconds in each trial, and at least two updates
TIMED = 2.0  # seconds that each trial is timed for, and at least two updates
SLOWEST_ROUND = 1.0  # seconds for one worker to step all the envs through a rollout. Trials shorten it to that.
GAIN = 1.1  # A smaller speed-up may be noise.
MORE_LAG = 1.0  # versions, from which a free-running job counts as learning from staler data
CLOCKS = ("train_seconds", "env_steps", "speed/updates")
ENDLESS = [
    "total_steps=1e12", "stop.return_mean=null", "stop.seconds=null", "eval.episodes=0", "eval.every_steps=null",
    "tracking.enabled=false", "report.progress=false", "report.every_seconds=0.25", "report.every_steps=null",
    "report.prometheus_port=null", "trace=false",
]  # fmt: skip


@dataclass
class Timing:
    """One trial's overrides, and how fast the job ran with them."""

    overrides: list[str]
    config: Config
    speed: float = 0.0  # env steps a second
    lag: float = 0.0
    error: str | None = None

    def adds_lag(self, first: "Timing") -> bool:
        ours = self.config.collection
        theirs = first.config.collection
        more = MORE_LAG * self.config.lag_of_a_version
        return ours.free_running and (not theirs.free_running or self.lag > first.lag + more)

    def removes_lag(self, first: "Timing") -> bool:
        return self.config.collection.fixed_lag == 0 and first.config.collection.fixed_lag != 0


class _Stopwatch(Callback):
    """Times a trial after its warm-up, and then stops it."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._rows = list[Mapping[str, float]]()

    def on_report(self, metrics: Mapping[str, float], run: Any) -> None:
        if self._timing.speed or metrics["train_seconds"] < WARM_UP or metrics["speed/updates"] < 2:
            return
        self._rows.append(metrics)
        seconds, steps, updates = (metrics[key] - self._rows[0][key] for key in CLOCKS)
        if seconds >= TIMED and updates >= 2 and steps:
            lags = [row.get("pipeline/lag_mean", 0.0) for row in self._rows[1:]]
            self._timing.speed = steps / seconds
            self._timing.lag = sum(lags) / len(lags)
            run.stop()


class Tuner:
    """Runs the trials, and picks the fastest."""

    def __init__(self, compose: Callable[[Sequence[str]], Config], signals: Signals) -> None:
        """Time the env alone. `compose` returns the user's job with further overrides."""
        self._compose = compose
        self._signals = signals
        self._deadline = time.monotonic() + BUDGET
        self.timings: list[Timing] = []  # The first is the job as it was given.
        config = compose([])
        with signals.raising():
            played = try_env(session.check(config))
        self.step_seconds = played.env_seconds / played.steps
        self.busy = played.cpu_seconds / played.seconds
        self._shortened = _shortened(config, self.step_seconds)

    @property
    def waits(self) -> bool:
        return self.busy < WAITS

    def best(self, even_with_lag: bool = False) -> Timing:
        """Return the fastest trial. One displaces an earlier one only if it is clearly faster."""
        best = first = self.timings[0]
        for one in self.timings:
            if one.speed > GAIN * best.speed and (even_with_lag or not one.adds_lag(first)):
                best = one
        return best

    def trials(self) -> Iterator[Timing]:
        """Run the trials and yield each. The likeliest gains come first, since time may run out."""
        yield from self._try([])
        now = self.timings[0].config.collection
        if self.waits:
            yield from self._double_workers(False, workers_to_fill_cores(1, self.busy, on_ray=False), MOST_THREADS)
        else:
            yield from self._try(placed(now, False, 1))
        if not self.waits:
            yield from self._double_workers(True, 1, cores())
        elif self.best().speed < 4 * self.timings[0].speed:  # The env may hold the GIL, or a lock.
            yield from self._double_workers(
                True, workers_to_fill_cores(1, self.busy, on_ray=True), MOST_PROCESSES * cores()
            )
        best = self.best().config
        if best.pipeline.name == "threaded":
            yield from self._try([*self.best().overrides, "pipeline=direct"])
        workers = best.collection.workers
        ray = best.collection.on_ray
        if now.overlaps and not self.waits:
            yield from self._try(["collection=local_sync", "collection.workers=1"])
        if not now.free_running:
            mode = f"collection={'ray' if ray or not self.waits else 'local'}_async"
            yield from self._try([mode, "collection.fixed_lag=null", f"collection.workers={workers}"])
        overrides = self.best().overrides
        for count in sorted({1, max(1, cores() // 2), cores()}) if cores() > 1 and not self.waits else ():
            yield from self._try([*overrides, f"engine.threads={count}"])

    def _double_workers(self, on_ray: bool, least: float, most: int) -> Iterator[Timing]:
        """Double the workers from trial to trial, for as long as that pays."""
        now = self.timings[0].config.collection
        before = 0.0
        for workers in sorted({most_even_workers(now.num_envs, min(least * 2**power, most)) for power in range(11)}):
            for timing in self._try(placed(now, on_ray, workers)):
                yield timing
                if timing.speed <= GAIN * before:
                    return
                before = timing.speed

    def _try(self, overrides: list[str]) -> Iterator[Timing]:
        """Yield the timing of these overrides, unless the job refuses them, they have been tried, or time is up."""
        try:
            timing = Timing(overrides, self._compose(overrides))
        except Refused:
            return
        if self.timings and (
            time.monotonic() > self._deadline or timing.config in [one.config for one in self.timings]
        ):
            return
        with tempfile.TemporaryDirectory(prefix="pronk-") as folder:
            try:
                config = self._compose([*overrides, *self._shortened, *ENDLESS])
                session.start(dataclasses.replace(config, run_dir=folder), (), {}, self._signals, _Stopwatch(timing))
            except Exception as error:  # A simulator may allow only one copy in a process, for example.
                if not self.timings:
                    raise
                timing.error = str(error).strip().partition("\n")[0] or type(error).__name__
        if self._signals.received:
            raise KeyboardInterrupt
        self.timings.append(timing)
        yield timing


def _shortened(config: Config, step_seconds: float) -> list[str]:
    """Return overrides that shorten a slow env's rollouts, which hardly changes its speed in steps."""
    length = config.collection.rollout_length
    envs = config.collection.num_envs
    short = most_even_workers(length, SLOWEST_ROUND / (step_seconds * envs))
    return [f"collection.rollout_length={short}", f"pipeline.batch_size={config.batch_size // length * short}"]
