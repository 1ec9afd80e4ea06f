"""`pronk OVERRIDES`: a run, a sweep or a resume."""

import functools
import itertools
import logging
import textwrap
from contextlib import ExitStack
from importlib import metadata

from pronk.commands import launch
from pronk.commands.arguments import Parser
from pronk.config.algorithms import BUILT_IN
from pronk.config.compose import ADDED_GROUPS, GROUPS, Composer
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.signals import Signals
from pronk.store.folder import config_text
from pronk.sweeps.plan import Plan, job_names
from pronk.system import heap
from pronk.tracking.mlflow import tracker

log = logging.getLogger("pronk")

HELP = """\
usage: pronk [-m] [--cfg] [--config-dir DIR] [--version] [KEY=VALUE]...
  pronk algo=impala +sweep                      a ready sweep, tracked in MLflow
  pronk algo=ppg collection=ray_sync env=Acrobot-v1 seed=3
  pronk +experiment=cartpole_appo               a tuned preset
  pronk -m algo=impala,appo seed=0,1,2          every combination
  pronk resume=RUN_DIR total_steps=2e6          carry on a run or a sweep
  pronk algo=appo --cfg                         print every key, and run nothing
{groups}
  With -h: pronk check tune eval export record compare ls repeat ui upload node"""
CFG_JOB = {("--cfg", "job"), ("-c", "job")}
HYDRA_FLAGS = {
    **dict.fromkeys(["--config-name", "-cn"], "Put the file in experiments/, and use +experiment=NAME."),
    **dict.fromkeys(["--config-path", "-cp"], "Use --config-dir DIR."),
    **dict.fromkeys(["--package", "-p", "--info", "-i"], "Use --cfg, which prints every key."),
}


def train(arguments: list[str]) -> int:
    parser = Parser("pronk", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    parser.add_argument("--resolve", action="store_true")  # `--cfg` always resolves references.
    parser.add_argument("--version", action="store_true")
    for word in arguments:
        if advice := HYDRA_FLAGS.get(word.partition("=")[0]):
            raise Refused(f"pronk has no {word.partition('=')[0]}. {advice}")
    # Hydra's users type `--cfg job`, which is what `--cfg` does here.
    words = [word for before, word in itertools.pairwise(["", *arguments]) if (before, word) not in CFG_JOB]
    options = parser.parse_intermixed_args(["--cfg" if word == "--cfg=job" else word for word in words])
    if options.version:
        print(f"pronk {metadata.version('pronk')}")
        return 0
    if options.resolve and not options.cfg:
        raise Refused("--resolve has no effect without --cfg.")
    if options.help:
        print(_help(options.config_dir))
        return 0
    interpret = functools.partial(launch.interpret, options.overrides, options.multirun, options.config_dir)
    if options.cfg:
        try:
            _print_config(interpret())
        except Refused as refusal:  # A config can be shown even where its env cannot be made.
            _print_config(interpret(opens_env=False))
            log.warning("%s These are the defaults for vectors and discrete actions.", refusal.problems[0])
        return 0
    with ExitStack() as stack:
        # MLflow takes longer to import than all else, so that begins before the config can say whether it is needed.
        tracking = stack.enter_context(ExitStack())
        tracking.enter_context(tracker.server(heap.is_claimed() and "tracking.enabled=false" not in options.overrides))
        request = interpret(context=(context := launch.LaunchContext(options.config_dir)))
        if isinstance(request, Config) and not request.tracking.enabled:
            tracking.close()
        signals = stack.enter_context(Signals())
        if launch.is_sweep(request):
            return launch.run_sweep(request, options.overrides, options.config_dir, signals).exit_status
        return launch.exit_status(launch.run_one(request, options.overrides, context, signals))


def _print_config(request: object) -> None:
    if isinstance(request, Config):
        print(config_text(request), end="")
    elif isinstance(request, Plan) and request.settings.kind == "grid":
        jobs = request.grid()
        print(
            *(f"# job {index}: {name}" for index, name in enumerate(job_names(jobs), 1)),
            config_text(jobs[0][1]),
            sep="\n",
            end="",
        )
    else:
        raise Refused("--cfg shows a job or a grid. A run's own config is config.yaml in its folder.")


def _help(config_dirs: list[str]) -> str:
    composer = Composer(config_dirs)
    lines = []
    for group in GROUPS:
        options = composer.options(group)
        if group == "experiment":
            tasks = {name: name.rpartition("_")[0] for name in options if name.rpartition("_")[2] in BUILT_IN}
            others = [name for name in options if name not in tasks]
            options = [*others, "or TASK_ALGO for", *dict.fromkeys(tasks.values())]
        label = f"  {'+' * (group in ADDED_GROUPS) + group:<13}"
        lines.append(textwrap.fill(" ".join(options), 80, initial_indent=label, subsequent_indent=" " * len(label)))
    return HELP.format(groups="\n".join(lines))
