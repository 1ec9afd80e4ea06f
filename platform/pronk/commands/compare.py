"""`pronk compare`: compare runs and sweeps, and write the report."""

from contextlib import ExitStack
from pathlib import Path

from pronk.commands.arguments import found, store_parser
from pronk.tracking.display import say, short


def compare_runs(arguments: list[str]) -> int:
    """Compare runs and sweeps, grouped over seeds by what differs."""
    parser = store_parser("compare", compare_runs.__doc__)
    parser.add_argument("runs", nargs="+", help="folders of runs or sweeps, or their MLflow run ids")
    parser.add_argument("--metric", help="final, auc, eval_auc, steps_to_target, seconds_to_target, or a logged metric")
    parser.add_argument("--direction", choices=["maximize", "minimize"], help="which way the metric is better")
    parser.add_argument("--target", type=float, help="the return to time (default: the env's reward threshold)")
    parser.add_argument("--out", type=Path, default=Path("outputs/comparison"), help="default: %(default)s")
    parser.add_argument(
        "--label",
        nargs=2,
        action="append",
        default=[],
        metavar=("SETTING", "LABEL"),
        help="a name to show for a setting",
    )
    options = parser.parse_args(arguments)
    from pronk.analysis.comparison import compare
    from pronk.analysis.reports.report import write_report

    with ExitStack() as stack:
        given = list(dict.fromkeys(stack.enter_context(found(run, options.uri)) for run in options.runs))
        chosen = {"metric": options.metric, "direction": options.direction, "target_return": options.target}
        comparison = compare(given, "Comparison", dict(options.label), **chosen)
        out = options.out.resolve()
        write_report(comparison, out)
        say("", comparison.details(), "", f"Report  {short(out / 'report.html')}", "", comparison.verdict)
    return 0
