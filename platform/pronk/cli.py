"""The command line: arguments in, exit status out."""

import logging
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence

from pronk.errors import PronkError, Refused, explain_file_error, suggest, user_frames
from pronk.system import heap
from pronk.system.plugins import use_launch_folder
from pronk.system.streams import forgiving_output
from pronk.text.redaction import redact

# Each command is imported when it is called, so that none waits for another's libraries.
COMMANDS = {
    "check": "pronk.commands.check:check",
    "tune": "pronk.commands.tune:tune",
    "eval": "pronk.commands.policy:evaluate",
    "export": "pronk.commands.policy:export",
    "record": "pronk.commands.policy:record",
    "compare": "pronk.commands.compare:compare_runs",
    "ls": "pronk.commands.ls:list_runs",
    "repeat": "pronk.commands.repeat:repeat",
    "ui": "pronk.commands.tracking:serve_ui",
    "upload": "pronk.commands.tracking:upload_runs",
    "node": "pronk.commands.node:node",
}
BRIEF = {"check", "export", "compare"}  # These commands are mostly imports, and end before any garbage could pile up.


class _Warnings(logging.Handler):
    """A handler that looks up `sys.stderr` each time, because the progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {redact(record.getMessage())}", file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    log = logging.getLogger("pronk")
    log.handlers = [_Warnings()]
    log.propagate = False
    with forgiving_output():
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv), own_process=argv is None)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except Exception as error:
            print(redact(_describe(error)).rstrip(), file=sys.stderr, flush=True)
            return 2 if isinstance(error, Refused) else 1


def _dispatch(arguments: list[str], own_process: bool) -> int:
    use_launch_folder()
    first = arguments[0] if arguments else ""
    if own_process:
        heap.claim()
        if first in BRIEF or first not in COMMANDS:
            heap.begin_start_up()
    if first in COMMANDS:
        return pkgutil.resolve_name(COMMANDS[first])(arguments[1:])
    if first.isalpha() and (hint := suggest(first, COMMANDS)):
        raise Refused(f"{first} is not a command.{hint}")
    from pronk.commands.train import train

    return train(arguments)


def _describe(error: Exception) -> str:
    if isinstance(error, Refused):
        return "\n".join(f"error: {problem}" for problem in error.problems)
    if isinstance(error, PronkError):
        return f"error: {error}"
    if frames := user_frames(error):
        return frames
    if isinstance(error, OSError) and error.filename:
        return f"error: {explain_file_error(error, error.filename, 'used')}"
    return "".join(traceback.format_exception(error))
