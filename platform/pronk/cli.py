"""The command line: arguments in, exit status out."""

import argparse
import logging
import signal
import sys
import traceback
from collections.abc import Sequence

from pronk import heap
from pronk.errors import PronkError, Refused, suggest

COMMANDS = ("eval", "export", "compare", "ui", "upload", "node")
HELP = """\
usage: pronk [-m] [--cfg] [--config-dir DIR] [GROUP=OPTION | KEY=VALUE]...

  pronk algo=impala +sweep                      a ready sweep, tracked in MLflow
  pronk algo=ppg collection=ray_sync env=Acrobot-v1 seed=3
  pronk +experiment=cartpole_appo               a tuned preset
  pronk -m algo=impala,appo seed=0,1,2          every combination
  pronk resume=RUN_DIR total_steps=2e6          carry on a run or a sweep
  pronk algo=appo --cfg                         print every key, and run nothing

{groups}

  pronk eval | export | compare | ui | upload | node   (each has its own --help)"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> None:  # type: ignore[override]
        raise Refused(f"{message}. See pronk --help.")


class _Warnings(logging.Handler):
    """Looks up `sys.stderr` each time, because the progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("pronk")
    log.handlers, log.propagate = [_Warnings()], False
    try:
        if arguments and arguments[0] in COMMANDS:
            from pronk import commands

            return commands.run(arguments[0], arguments[1:])
        if argv is None:
            heap.begin_start_up()
        return _train(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        print_error(error)
        return 2 if isinstance(error, Refused) else 1


def print_error(error: BaseException) -> None:
    from pronk.runs.folder import redact

    if isinstance(error, Refused):
        text = "\n".join(f"error: {problem}" for problem in error.problems)
    else:
        text = f"error: {error}" if isinstance(error, PronkError) else "".join(traceback.format_exception(error))
    print(redact(text).rstrip(), file=sys.stderr, flush=True)


def _train(arguments: list[str]) -> int:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    # Hydra's users type `--cfg job --resolve`, which is what `--cfg` does here.
    options = parser.parse_intermixed_args([word for word in arguments if word not in ("job", "--resolve")])
    if options.help:
        print(_help(options.config_dir))
        return 0
    if options.overrides and options.overrides[0].isalpha() and (hint := suggest(options.overrides[0], COMMANDS)):
        raise Refused(f"{options.overrides[0]} is not a command.{hint}")

    from pronk import launch
    from pronk.sweeps.plan import Plan

    request = launch.interpret(options.overrides, options.multirun, options.config_dir)
    if options.cfg:
        return _print_config(request)
    if isinstance(request, Plan) or (isinstance(request, launch.Resume) and request.folder.is_sweep):
        from pronk.sweeps import sweep

        if isinstance(request, Plan):
            return sweep.start(request, options.overrides, options.config_dir)
        return sweep.resume(request.folder, request.overrides)
    result = launch.run_one(request)
    return 0 if result.status == "finished" else 128 + signal.Signals[str(result.stopped_by)]


def _print_config(request: object) -> int:
    from pronk.config.schema import Config
    from pronk.runs.folder import config_text
    from pronk.sweeps.plan import Plan

    if isinstance(request, Config):
        print(config_text(request), end="")
    elif isinstance(request, Plan) and request.settings.trials is None:
        jobs = request.grid()
        print(
            *(f"# job {index}: {name}" for index, (name, _) in enumerate(jobs, 1)),
            config_text(jobs[0][1]),
            sep="\n",
            end="",
        )
    else:
        raise Refused("--cfg shows a job or a grid. A run's own config is config.yaml in its folder.")
    return 0


def _help(config_dirs: list[str]) -> str:
    import textwrap

    from pronk.config.algorithms import BUILT_IN
    from pronk.config.compose import ADDED_GROUPS, GROUPS, Composer

    composer, lines = Composer(config_dirs), []
    for group in GROUPS:
        options = composer.options(group)
        if group == "experiment":
            tasks = {name: name.rpartition("_")[0] for name in options if name.rpartition("_")[2] in BUILT_IN}
            others = [name for name in options if name not in tasks]
            options = [*others, "or TASK_ALGO for", *dict.fromkeys(tasks.values())]
        label = f"  {'+' * (group in ADDED_GROUPS) + group:<13}"
        lines.append(textwrap.fill(" ".join(options), 80, initial_indent=label, subsequent_indent=" " * len(label)))
    return HELP.format(groups="\n".join(lines))
