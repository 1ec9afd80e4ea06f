"""A run from start to end. However it ends, it leaves `result.json` and a closed MLflow run."""

import logging
import signal
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from pronk.collection.evaluation import Evaluation
from pronk.config.secrets import stored_form
from pronk.config.values import flatten
from pronk.errors import NotWritten, PronkError
from pronk.runs.callback import Callback
from pronk.runs.preflight.job import Job
from pronk.runs.signals import Killed, Signals
from pronk.store.earlier import Earlier, drop_superseded
from pronk.store.files import write_text, writing
from pronk.store.folder import Folder
from pronk.store.metrics import MetricsFile
from pronk.store.result import PAUSED, Result, kind_of_failure
from pronk.system import heap
from pronk.text.redaction import redact
from pronk.tracking.display import Display
from pronk.tracking.mlflow.tracker import Tracked
from pronk.tracking.provenance import find_origin

if TYPE_CHECKING:
    from pronk.tracking.tensorboard import Events

log = logging.getLogger("pronk")


class Run:
    """What an engine is handed: where to report, and the result to fill in."""

    def __init__(
        self, job: Job, folder: Folder, signals: Signals, callback: Callback | None, shown: bool = True
    ) -> None:
        self.job = job
        self.config = job.config
        self.folder = folder
        self.signals = signals
        self.callback = callback
        self.result = Result(folder.path)
        self.metrics = MetricsFile(folder.path)
        self.display = Display(folder.manifest["name"], job.config.total_steps, shown and job.config.report.progress)
        self.pause_at: int | None = None  # the env steps at which its generation ends, in a population
        self.saved_steps = 0  # of the newest checkpoint
        self.link: str | None = None  # to its MLflow run, once that is whole
        self.earlier: Earlier | None = None  # the finished run that this one carries on
        self._first_steps = 0
        self._tracked: Tracked | None = None
        self._events: Events | None = None

    def report(self, row: dict[str, float]) -> None:
        self.metrics.append(row)
        self.display.show(self.metrics.last)
        if self._events:
            self._events.add(self.metrics.last)

    def rewind(self, env_steps: int) -> None:
        """Forget the reports that came after the checkpoint from which the run goes on."""
        self.metrics.cut_back(env_steps)
        if self._tracked:
            self._tracked.rewind(env_steps)
        self._open_events()

    def _open_events(self) -> None:
        self._close_events()
        if self.config.tracking.tensorboard:
            from pronk.tracking.tensorboard import Events

            self._events = Events(self.folder.path)

    def _close_events(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def record(self, evaluation: Evaluation) -> None:
        """Put the final evaluation in the result."""
        self.result.eval_return_mean = evaluation.return_mean
        self.result.eval_length_mean = evaluation.length_mean
        self.result.eval_capped = evaluation.capped
        for name, entry in self.result.policies.items():
            entry["eval_return_mean"] = evaluation.policy_mean(name)

    def execute(self, train: Callable[["Run", dict[str, Any] | None], None], checkpoint: dict[str, Any] | None) -> None:
        """Call an engine's `train`. If the run fails, record the error and then raise it."""
        folder = self.folder
        result = self.result
        resumed = bool(self.metrics.last or checkpoint)
        self._first_steps = checkpoint["env_steps"] if checkpoint else 0
        self.saved_steps = self._first_steps
        result.env_steps = self._first_steps
        result.env_backend, result.env_backend_reason = self.job.env_backend or (None, None)
        self.signals.on_second.append(self._abandon)
        try:
            self._prepare_folder(resumed)
            with ExitStack() as stack:
                stack.enter_context(closing(self.display))
                self._start_tracking(stack)
                stack.callback(self._close_events)
                if resumed:
                    self.rewind(checkpoint["env_steps"] if checkpoint else 0)
                else:
                    self._open_events()
                heap.end_start_up()
                train(self, checkpoint)
            result.status = "killed" if self.signals.received and not result.stopped_by else "finished"
        except (Killed, KeyboardInterrupt):
            result.status = "killed"
        except BaseException as error:
            # A signal to the whole process group may take the envs first. That is no failure, if all was saved.
            if self.signals.received and self.saved_steps >= result.env_steps and not isinstance(error, NotWritten):
                result.status = "killed"
            else:
                result.error = str(error) if isinstance(error, PronkError) else f"{type(error).__name__}: {error}"
                result.failure = kind_of_failure(error)
                with suppress(NotWritten):  # The error itself matters more.
                    write_text(folder.path / "error.txt", redact(traceback.format_exc()))
                raise
        finally:
            self.signals.on_second.remove(self._abandon)
            self._close()

    def _prepare_folder(self, resumed: bool) -> None:
        folder = self.folder
        with writing(folder.path):
            (folder.path / "checkpoints").mkdir(exist_ok=True)
            for stale in ("result.json", "error.txt"):
                (folder.path / stale).unlink(missing_ok=True)
        if "reward_threshold" not in folder.manifest:
            origin = folder.manifest.get("origin") or (None if resumed else find_origin())
            folder.update_manifest(reward_threshold=self.job.env.reward_threshold, origin=origin)
        # A population's copy may begin a little past its own last report.
        if self.metrics.last.get("env_steps", 0) < self._first_steps and self.pause_at is None:
            log.warning(
                "metrics.jsonl lacks reports before step %d, so this run has no whole curve.", self._first_steps
            )
            folder.update_manifest(curve_has_gap=True)

    def _start_tracking(self, stack: ExitStack) -> None:
        if self.config.tracking.enabled:
            self._tracked = Tracked(self.folder, self.config.tracking, flatten(stored_form(self.config)))
        if port := self.config.report.prometheus_port:
            from pronk.tracking.prometheus import serving

            stack.enter_context(serving(port, lambda: self.metrics.last))

    def _close(self) -> None:
        result = self.result
        if result.status == "killed":
            result.stopped_by = signal.Signals(self.signals.received or signal.SIGINT).name
        if (least := self.config.eval.min_return) is not None and result.status == "finished":
            reached = result.final_return is not None and result.final_return >= least
            result.below_min_return = not reached and result.stopped_by not in ("pruned", PAUSED)
        result.mlflow_run_id = self.folder.mlflow_run_id
        try:
            self.folder.write_result(result)
        except NotWritten:
            if result.error is None:
                result.status = "failed"
                result.failure = "unsaved"
                raise
        finally:
            self._settle()

    def _settle(self) -> None:
        """Keep this result or the earlier one, and close the MLflow run with whichever the folder has."""
        status = self.result.status
        params = flatten(stored_form(self.config))
        if self.result.is_final:
            drop_superseded(self.folder)
        elif self.earlier and self._has_failed_before_saving() and self.earlier.put_back():
            log.warning("Nothing new was saved, so the run keeps its earlier settings and result.")
            status = "finished"
            params = flatten(self.folder.read_config())
            if self._tracked:
                self._tracked.rewind(self.earlier.env_steps)
        if self._tracked:
            self.result.mlflow_run_id, self.link = self._tracked.finish(status, params, self.result.is_final)

    def _has_failed_before_saving(self) -> bool:
        """Return whether the run failed before any new checkpoint. Divergence does not count, since it is a result."""
        return self.result.failure not in (None, "diverged") and self.saved_steps == self._first_steps

    def _abandon(self) -> None:
        self.result.status = "killed"
        self.result.stopped_by = "SIGINT"
        self.result.mlflow_run_id = self.folder.mlflow_run_id
        self.folder.write_result(self.result)
        self.display.restore_terminal()
