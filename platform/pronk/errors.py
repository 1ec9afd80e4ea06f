"""The failures that pronk explains in its own words, with no traceback."""

import difflib
import errno
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Frames in these, or in the standard library, are not the user's own.
LIBRARIES = frozenset(
    ["pronk", "gymnasium", "pettingzoo", "ray", "torch", "numpy", "hydra", "omegaconf", "mlflow", "filelock"]
)


class PronkError(Exception):
    """A failure whose message says all there is to know."""


class Refused(PronkError):
    """The job was not started. Each problem is one sentence that says how to mend it."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class NotWritten(PronkError, OSError):
    """A file could not be written."""


class NotFinite(PronkError):
    """An env, a loss or the weights produced NaN or infinity."""


class EnvFault(PronkError):
    """An env gave something that its spaces, or Gymnasium's API, do not allow."""


class WorkerLost(PronkError):
    """A worker's process died or stalled."""


class ReplacementLost(WorkerLost):
    """A replacement worker never started. Ray uses a dead node until it notices, so this is the same loss."""


class LearnerLost(PronkError):
    """A learner's process died, so its group cannot go on."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that offers the nearest known name, or an empty string if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {prefix}{by_lower[nearest[0]]}?" if nearest else ""


def explain_file_error(error: OSError, path: object, verb: str = "written") -> str:
    advice = {
        errno.ENOSPC: "Free some space, or use another folder.",
        errno.EDQUOT: "Free some space, or use another folder.",
        errno.EFBIG: "Raise the limit on a file's size (ulimit -f).",
        errno.EACCES: "Change its permissions, or copy it to a folder of your own.",
        errno.EROFS: "Copy it to a folder of your own.",
    }
    return f"{path} cannot be {verb}: {error.strerror or error}. {advice.get(error.errno or 0, 'Check the path.')}"


def missing_extra(what: str, extra: str) -> Refused:
    return Refused(f'{what} needs the {extra} extra. In pronk\'s checkout, run: pip install ".[{extra}]"')


def is_users(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in LIBRARIES and package not in sys.stdlib_module_names


def user_frames(error: BaseException) -> str:
    """Format the traceback from where it enters the user's own code, or return an empty string if it never does."""
    if carried := getattr(error, "user_frames", ""):  # The error came from another process.
        return carried
    entry = error.__traceback__
    while entry:
        if is_users(entry.tb_frame.f_globals.get("__name__", "")):
            return "".join(traceback.format_exception(type(error), error, entry)).rstrip()
        entry = entry.tb_next
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    return user_frames(error.__context__) if error.__context__ else ""  # Gymnasium raises some errors afresh.


def with_frames(message: str, error: BaseException) -> str:
    return "\n".join(filter(None, [message, user_frames(error)]))


@contextmanager
def carrying_frames() -> Iterator[None]:
    """Store the user's frames on any error, since it loses its traceback when it is pickled for another process."""
    try:
        yield
    except Exception as error:
        vars(error)["user_frames"] = user_frames(error)
        raise
