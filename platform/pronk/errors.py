"""The failures that pronk explains in its own words, with no traceback."""

import difflib
from collections.abc import Iterable


class PronkError(Exception):
    """A failure whose message says all there is to know."""


class Refused(PronkError):
    """The job was not started. Each problem is one sentence that says how to mend it."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class NotFinite(PronkError):
    """An env, a loss or the weights produced NaN or infinity."""


class WorkerLost(PronkError):
    """A worker's process died or stalled."""


class ReplacementLost(WorkerLost):
    """A replacement never started. Ray sends one to the dead node until it notices, so this is the same loss."""


class LearnerLost(PronkError):
    """A learner's process died, so its group cannot go on."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {prefix}{by_lower[nearest[0]]}?" if nearest else ""


def missing_extra(what: str, extra: str) -> Refused:
    return Refused(f'{what} needs the {extra} extra. In pronk\'s checkout, run: pip install ".[{extra}]"')
