"""`pronk tune`: find the fastest placement of a job."""

import logging
from collections.abc import Sequence

from pronk.commands import launch
from pronk.commands.arguments import job_parser
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.signals import Signals
from pronk.sweeps.tuning import GAIN, Timing, Tuner
from pronk.system.process import patched
from pronk.tracking.display import duration, say


def tune(arguments: list[str]) -> int:
    """Time a job with its workers and threads placed in several ways, within about two minutes. Nothing is kept.

    The last line printed has the overrides to add.
    """
    options = job_parser("tune", tune.__doc__).parse_intermixed_args(arguments)

    def compose(further: Sequence[str]) -> Config:
        config = launch.interpret([*options.overrides, *further], False, options.config_dir)
        if not isinstance(config, Config):
            raise Refused("pronk tune times one new job, so it takes no sweep and no resume.")
        return config

    # Each trial would repeat the job's warnings.
    with Signals() as signals, patched(logging.getLogger("pronk"), "disabled", True):
        tuner = Tuner(compose, signals)
        spent = "mostly waiting, so workers may far outnumber the cores" if tuner.waits else "computing"
        say(f"A step of {compose([]).env.label} takes {duration(tuner.step_seconds)}, {spent}.", "")
        say(f"{'Steps/s':>10}  {'Ratio':>6}  {'Changes learning':<18}Overrides")
        for timing in tuner.trials():
            say(_row(timing, tuner.timings[0]))
    first = tuner.timings[0]
    best = tuner.best()
    fastest = tuner.best(even_with_lag=True)
    say("", "Lag is the number of updates between acting and learning. Another count of workers draws other seeds.")
    if fastest.speed > GAIN * best.speed:
        say(f"The fastest adds lag, so compare its returns before you use it: {' '.join(fastest.overrides)}")
    if best is first:
        now = first.config.collection
        say(
            "Nothing is clearly faster without more lag. Keep:",
            f"collection={now.name} collection.workers={now.workers}",
        )
    else:
        say(f"For {best.speed / first.speed:.1f} times the speed, add:", " ".join(best.overrides))
    return 0


def _row(timing: Timing, first: Timing) -> str:
    overrides = " ".join(timing.overrides) or "(as given)"
    if timing.error:
        return f"{'failed':>10}  {'':>6}  {'':<18}{overrides}: {timing.error}"
    changes = "no"
    if timing.adds_lag(first) or timing.removes_lag(first):
        changes = f"yes: lag {timing.lag:.1f}"
    elif timing is first:
        changes = f"(lag {timing.lag:.1f})"
    return f"{timing.speed:>10,.0f}  {timing.speed / first.speed:>6.2f}  {changes:<18}{overrides}"
