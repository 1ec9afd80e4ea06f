"""Progress on the terminal, drawn on a thread of its own: a live bar, or plain lines anywhere else."""

import math
import re
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from pronk.store.metrics import RETURN, Row, last_100_name
from pronk.store.result import Result
from pronk.system.platforms import quoted
from pronk.system.streams import ForgivingStream

BAR_SECONDS = 0.5
LINE_SECONDS = 2.0
FEW_EPISODES = 500  # In a run with fewer episodes than this, the last 100 reach far back.


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=ForgivingStream(sys.stdout), flush=True)


def short(path: Path) -> str:
    """Return a path as the user would type it in the launch folder."""
    return quoted((path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix())


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def info_figures(means: Mapping[str, float]) -> str:
    """Describe the means of episodes' infos, so that a last step's value is not taken for an episode's."""
    notes = {"sum": " (whole episode)", "mean": " (last step only)"}
    return ", ".join(f"{name} {number(value)}{notes.get(name.rpartition('_')[2], '')}" for name, value in means.items())


def labelled(label: str, text: str) -> str:
    return label + text.replace("\n", "\n" + " " * len(label))


def duration(seconds: float) -> str:
    return f"{number(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{number(seconds * 1e6)} us"


def _describe(row: Row) -> str:
    parts = [
        f"return {number(row.get('episode/return_mean'))}",
        f"{row['speed/steps_per_second']:,.0f} steps/s",
    ]
    if row.get("pipeline/lag_mean"):
        parts.append(f"lag {row['pipeline/lag_mean']:.1f}")
    return "  ".join(parts)


def _variant(name: str, row: Row) -> str:
    rate = row.get(f"eval/{name}/success_rate")
    return f"{name} {number(row.get(f'eval/{name}/return_mean'))}" + ("" if rate is None else f" ({rate:.0%} success)")


class Display:
    """Shows a run's progress while it trains, and its summary at the end."""

    def __init__(self, name: str, total_steps: int, enabled: bool) -> None:
        self._name = name
        self._total = total_steps
        self._enabled = enabled
        self._row: Row = {}
        self._closing = threading.Event()
        self._live = enabled and ForgivingStream(sys.stdout).isatty()
        self._thread = threading.Thread(
            target=self._bar if self._live else self._lines, name="pronk-display", daemon=True
        )
        if enabled:
            self._thread.start()

    def show(self, row: Row) -> None:
        self._row = row

    def _lines(self) -> None:
        say(f"Training {self._name} for {self._total:,} steps")
        shown = self._row
        while not self._closing.wait(LINE_SECONDS):
            if (row := self._row) is not shown:
                shown = row
                say(f"  {row['env_steps']:>{len(f'{self._total:,}')},} steps  {_describe(row)}")

    def _bar(self) -> None:
        from rich import progress

        def text(template: str) -> progress.TextColumn:
            return progress.TextColumn(template, markup=False)

        columns = (text("{task.description}"), progress.BarColumn(None), progress.TaskProgressColumn())
        tail = (text("{task.fields[status]}"), progress.TimeRemainingColumn(compact=True))
        with progress.Progress(*columns, *tail, auto_refresh=False, transient=True, expand=True) as bar:
            task = bar.add_task(self._name, total=self._total, status="starting")
            while not self._closing.wait(BAR_SECONDS):
                if row := self._row:
                    bar.update(task, completed=row["env_steps"], status=_describe(row))
                bar.refresh()

    def close(self) -> None:
        self._closing.set()
        if self._enabled:
            self._thread.join(LINE_SECONDS)

    def restore_terminal(self) -> None:
        """Show the cursor again, which the bar has hidden, before an exit that skips `close`."""
        if self._live and sys.__stdout__:
            print("\x1b[?25h", file=ForgivingStream(sys.__stdout__), flush=True)

    def summary(self, result: Result, link: str | None) -> None:
        if not self._enabled:
            return
        row = self._row
        lines = {
            "Steps": f"{result.env_steps:,} in {result.train_seconds:,.1f} s, {result.steps_per_second:,.0f} a second"
        }
        none = "no training episode ended"
        lines["Return"] = none if result.return_mean is None else f"{number(result.return_mean)} in training"
        if (
            RETURN in row
            and row.get("episode/count", math.inf) < FEW_EPISODES
            and number(row[RETURN]) != number(result.return_mean)
        ):
            lines["Return"] += (
                f" (last {min(row['episode/count'], 100):.0f} episodes; {number(row[RETURN])} at the end)"
            )
        if result.eval_return_mean is not None:
            capped = f" ({result.eval_capped} episodes cut short)" * bool(result.eval_capped)
            lines["Return"] += f", {number(result.eval_return_mean)} in evaluation{capped}"
        if result.first_eval_return_mean is not None:
            lines["Return"] += f" ({number(result.first_eval_return_mean)} at step 0)"
        if result.budgets:
            where = "training" if result.eval_return_mean is None else "evaluation"
            each = (f"{key} {number(one['cost'])} of {number(one['budget'])}" for key, one in result.budgets.items())
            lines["Over budget" if result.over_budget else "Budget"] = f"{', '.join(each)}, in {where}"
        if result.loaded:
            named = len(result.policies) > 1
            lines["Loaded"] = "\n".join(f"{name}: " * named + text for name, text in result.loaded.items())
        rates = [
            (row.get(last_100_name("episode/success_rate")), "training"),
            (row.get("eval/success_rate"), "evaluation"),
        ]
        if succeeded := [f"{rate:.0%} in {where}" for rate, where in rates if rate is not None]:
            lines["Success"] = ", ".join(succeeded)
        if variants := [match[1] for name in row if (match := re.fullmatch(r"eval/(.+)/capped", name))]:
            lines["Variants"] = ", ".join(_variant(name, row) for name in variants)
        if len(result.policies) > 1:
            lines["Policies"] = ", ".join(
                f"{name} {number(one['eval_return_mean'])}" for name, one in result.policies.items()
            )
        if "league/rating" in row:
            table = short(result.run_dir / "league" / "table.csv")
            lines["League"] = f"rating {row['league/rating']:,.0f}, among {row['league/size']:.0f} snapshots: {table}"
        if result.diagnosis:
            lines["Not learning"] = "\n".join(result.diagnosis)
        if result.env_backend:
            lines["Env"] = result.env_backend + f", since {result.env_backend_reason}" * (
                result.env_backend != "compiled"
            )
        if result.acting_backend_reason:
            lines["Acting"] = f"torch, since {result.acting_backend_reason}"
        if result.backend:
            lines["Back end"] = result.backend + (f", since {result.backend_reason}" if result.backend_reason else "")
        if result.bottleneck and "pipeline/learn_busy" in row:
            shares = [(stage, row[f"pipeline/{stage}_busy"]) for stage in ("collect", "load", "learn")]
            lines["Busy/waiting"] = ", ".join(f"{stage} {share:.0%}/{1 - share:.0%}" for stage, share in shares)
            lines["Bottleneck"] = f"{result.bottleneck}. {result.advice}"
        lines["Folder"] = short(result.run_dir)
        if link:
            lines["MLflow"] = link
        if result.status == "killed":
            lines["Carry on"] = f"resume={short(result.run_dir)}"
        reason = "" if result.stopped_by in (None, "total_steps") else f" ({result.stopped_by})"
        say(f"{self._name}: {result.status}{reason}", *(labelled(f"  {key:<13}", text) for key, text in lines.items()))
