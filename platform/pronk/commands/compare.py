"""`pronk compare`."""

from contextlib import ExitStack
from pathlib import Path

from pronk.commands.arguments import found, store_parser
from pronk.errors import Refused


def compare_runs(arguments: list[str]) -> int:
    """Compare runs and sweeps, grouped over seeds by what differs."""
    parser = store_parser("compare", compare_runs.__doc__)
    parser.add_argument("runs", nargs="+", help="folders of runs or sweeps, or their MLflow run ids")
    parser.add_argument("--target", type=float, help="the return to time (default: the env's reward threshold)")
    parser.add_argument("--out", type=Path, default=Path("outputs/comparison"), help="default: %(default)s")
    options = parser.parse_args(arguments)
    from pronk.sweeps.compare import compare

    if options.out.exists() and not options.out.is_dir():
        raise Refused(f"--out {options.out} is not a folder.")
    with ExitStack() as stack:
        given = [stack.enter_context(found(run, options.uri)) for run in options.runs]
        runs = list(dict.fromkeys(job for one in given for job in (one.jobs if one.is_sweep else [one])))
        if not runs:
            raise Refused("There is no run to compare.")
        print(compare(runs, options.out.resolve(), options.target, "Comparison"))
    return 0
