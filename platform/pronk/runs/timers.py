"""When a report, an evaluation or a checkpoint is due."""

from pronk.config.sections import ReportSettings

REPORTS = 50  # in a run, unless report.every_steps says otherwise


class Every:
    """A timer that is due at each multiple of `steps`, or `seconds` after it was last due. Either may be None."""

    def __init__(self, steps: int | None, seconds: float | None, env_steps: int, now: float) -> None:
        self._steps = steps
        self._seconds = seconds
        self._last = env_steps, now

    def due(self, env_steps: int, now: float) -> bool:
        steps, seconds = self._last
        by_steps = self._steps and env_steps // self._steps > steps // self._steps
        if by_steps or (self._seconds and now - seconds >= self._seconds and env_steps > steps):
            self._last = env_steps, now
            return True
        return False


def report_timer(settings: ReportSettings, total_steps: int, env_steps: int) -> Every:
    return Every(settings.every_steps or max(1, total_steps // REPORTS), settings.every_seconds, env_steps, 0)
