"""What learner 0 does between updates: report, evaluate, save, call back, and decide when to stop."""

import logging
import time
from contextlib import suppress
from typing import Any

from pronk.collection.evaluation import Evaluation
from pronk.config.checks import algo_for
from pronk.config.revise import changed, refuse_changing, with_changes
from pronk.config.schema import Config
from pronk.config.values import dump
from pronk.data.batch import Batch
from pronk.diagnostics import bottleneck, learning
from pronk.diagnostics.estimates import Estimator
from pronk.errors import EnvFault, NotWritten, Refused
from pronk.learners.loop import Learner, LiveSettings
from pronk.runs import budgets, reports
from pronk.runs.best_policy import BestPolicy
from pronk.runs.league_files import write_league
from pronk.runs.loaded import describe_loading
from pronk.runs.run import Run
from pronk.runs.timers import Every, report_timer
from pronk.store import archive, checkpoints
from pronk.store.metrics import read_rows, with_last_100_means
from pronk.store.result import PAUSED
from pronk.tracking import trace

log = logging.getLogger("pronk")


class Supervisor:
    """Watches learner 0 for a run, and is the `Control` that a callback is given."""

    def __init__(self, run: Run, learner: Learner, checkpoint: dict[str, Any] | None) -> None:
        self._run = run
        self._learner = learner
        self._progress = learner.progress
        config = run.config
        steps = learner.progress.env_steps
        saved = checkpoint or {}
        self._checkpoints = checkpoints.Checkpoints(run.folder.path)
        self._seconds_before: float = saved.get("train_seconds", 0.0)
        self._started = time.perf_counter()
        self._ended = 0.0
        self._best = BestPolicy(self._checkpoints.best, checkpoint)
        run.result.loaded = dict(saved.get("loaded", {}))
        run.result.first_eval_return_mean = saved.get("first_eval_return_mean")
        self._awaited_info = list(config.env.summed)
        self._reports = report_timer(config.report, config.total_steps, steps)
        self._saves = Every(config.checkpoint.every_steps, config.checkpoint.every_seconds, steps, 0)
        self._evaluations = Every(config.eval.every_steps, None, steps, 0)
        kept = config.eval.off_policy_episodes
        self._estimator = Estimator(kept, config.eval.max_steps) if kept else None
        self._changed_to = steps or -1
        self._began_at = steps
        self._has_run_compiled = False
        learner.verifier.on_going_back.append(self._best.forget_unsaved)
        if config.changes:
            self._apply_config(config)
            self._make_changes()

    def evaluate_first(self) -> None:
        """Say what was loaded from another run, and evaluate it before it has learned anything here."""
        run = self._run
        if run.config.algo.built_in("critic_steps", 0) >= run.config.total_steps:
            log.warning("algo.critic_steps lasts for the whole run, so the actor will not learn.")
        for name, stored in run.job.loaded.items():
            trainer = self._learner.policies.trainers[name]
            run.result.loaded[name] = describe_loading(trainer, stored, run.config.policies.load[name])
        if run.config.eval.episodes and run.job.loaded.keys() & set(run.config.policies.scored):
            evaluation = self._evaluate()
            run.result.first_eval_return_mean = evaluation.return_mean
            run.report(row := {"env_steps": 0} | reports.evaluation(evaluation))
            self._consider_best(row)
            self._started = time.perf_counter()

    @property
    def _budgets(self) -> dict[str, float]:
        return with_changes(self._run.config, self._progress.env_steps).algo.budgets

    @property
    def _elapsed(self) -> float:
        """The seconds of training since the run started or resumed."""
        return (self._ended or time.perf_counter()) - self._started - self._learner.ledger.start_up_seconds

    def after_update(self, batch: Batch) -> None:
        run = self._run
        steps = self._progress.env_steps
        now = self._elapsed
        if run.callback:
            for name in batch.learned:
                for key, value in (run.callback.on_batch(batch.columns[name], name) or {}).items():
                    self._progress.means.add(f"custom/{key}", float(value))
        if self._estimator:
            self._estimator.add(batch)
        self._note_fallbacks()
        if steps >= run.config.total_steps:
            return
        self._make_changes()
        evaluated = self._evaluations.due(steps, now)
        if self._reports.due(steps, now) or evaluated:
            self._report(self._evaluate() if evaluated else None)
        if self._saves.due(steps, now):
            self._learner.save = self._save_or_warn
        stop = run.config.stop
        if stop.seconds is not None and self._seconds_before + now >= stop.seconds:
            self.stop("stop.seconds")
        elif stop.return_mean is not None and self._has_reached(stop.return_mean):
            self.stop("stop.return_mean")
        elif run.pause_at is not None and steps >= run.pause_at:
            self.stop(PAUSED)

    def _note_fallbacks(self) -> None:
        result = self._run.result
        if why := self._progress.acting_fallback:
            result.acting_backend = "torch"
            result.acting_backend_reason = why
            if self._run.config.engine.backend == "compiled":
                raise Refused(f"engine.backend=compiled cannot run this job's acting: {why}. Set engine.backend=auto.")
        if (why := self._progress.env_fallback) and result.env_backend == "compiled":
            result.env_backend = "python"
            result.env_backend_reason = why
            if self._has_run_compiled:
                log.warning("The env goes on in Python, since %s.", why)
        self._has_run_compiled = self._progress.env_steps > self._began_at

    def _has_reached(self, target: float) -> bool:
        mean = self._progress.return_mean(self._run.config.policies.scored)
        return mean is not None and self._progress.representative and mean >= target

    def set(self, key: str, value: Any) -> None:
        run = self._run
        refuse_changing(run.config, [key])
        config, changes = changed(run.config, {key: dump(value.tolist() if hasattr(value, "tolist") else value)})
        run.job.env.check_schedule(config.env)
        if changes:
            self._apply_config(config)
            run.config = config
            run.folder.write_config(run.config)
            run.folder.record_changes(self._progress.env_steps, changes, "callback")

    def _apply_config(self, config: Config) -> None:
        """Have the learners use a config from the next update, with those of its `changes` that are due."""
        config = with_changes(config, self._progress.env_steps)
        trainers = self._learner.policies.trainers
        algos = {name: algo_for(config, name) for name in trainers}
        if any(algos[name].is_curious and "curiosity" not in one.companions for name, one in trainers.items()):
            raise Refused("algo.curiosity cannot be turned on while the job runs. Give it a schedule, or resume.")
        if any(algos[name].loaded_kl_coeff.peak and not one.algorithm.loaded_policy for name, one in trainers.items()):
            raise Refused("algo.loaded_kl_coeff cannot be turned on while the job runs. Give it a schedule.")
        self._learner.new_settings = LiveSettings(algos, config.env.schedule)

    def _make_changes(self) -> None:
        run = self._run
        steps = self._progress.env_steps
        if due := {one.key: one.value for one in run.config.changes if self._changed_to < one.step <= steps}:
            self._apply_config(run.config)
            run.folder.record_changes(steps, due, "changes")
        self._changed_to = steps

    def stop(self, reason: str = "callback") -> None:
        self._run.result.stopped_by = self._run.result.stopped_by or reason
        self._learner.stop()

    def _evaluate(self) -> Evaluation:
        config = self._run.config
        with self._learner.ledger.timing("evaluate"), self._run.signals.raising():
            evaluation = self._run.job.evaluator(self._learner.policies.snapshot().weights)
        for name, one in {"evaluation": evaluation, **evaluation.variants}.items():
            if one.capped:
                log.warning(
                    "%d of %d %s episodes had not ended at eval.max_steps=%d, and were cut short.",
                    *(one.capped, config.eval.episodes, name, config.eval.max_steps),
                )
        return evaluation

    def _report(self, evaluation: Evaluation | None) -> None:
        run = self._run
        learner = self._learner
        learner.losses.read()
        row = reports.training(
            run.config, learner, self._seconds_before + self._elapsed, self._elapsed, run.metrics.last
        )
        if self._estimator:
            (trainer,) = learner.policies.trainers.values()
            row |= self._estimator.estimate(trainer.algorithm.policy)
        if evaluation:
            row |= reports.evaluation(evaluation)
        run.report(row)
        self._fill_result()
        self._warn_of_missing_info(row)
        self._consider_best(row)
        if run.callback:
            run.callback.on_report(dict(run.metrics.last), self)

    def _warn_of_missing_info(self, row: dict[str, float]) -> None:
        if self._progress.representative or (self._ended and self._progress.episodes):
            for key in (
                key for key in self._awaited_info if not {f"episode/{key}_mean", f"episode/{key}_sum"} & row.keys()
            ):
                if key in self._budgets:  # The run would seem to have kept its budget.
                    raise EnvFault(
                        f"algo.constraints names {key}, but no episode's info has had that key. Give it at every step."
                    )
                where = self._run.config.env.naming_key(key)
                log.warning("%s names %s, but no episode's info has had that key.", where, key)
            self._awaited_info = []

    def _consider_best(self, row: dict[str, float]) -> None:
        """Rank the policy by its evaluation if those are periodic, or else by training returns that can be trusted."""
        evaluated = bool(self._run.config.eval.every_steps)
        score: float | None = None
        if self._learner.league:  # A return against the policy's own snapshots says nothing.
            score = self._learner.league.rating
        elif evaluated:
            score = row.get("eval/return_mean")
        elif self._progress.representative:
            score = self._progress.return_mean(self._run.config.policies.scored)
        limits = self._budgets
        costs = budgets.costs_in(self._run.metrics.last, limits, evaluated)
        self._best.consider(score, costs, limits, self._policy_state)

    def _policy_state(self) -> dict[str, Any]:
        return {"env_steps": self._progress.env_steps, "policies": self._learner.policies.state_dict()}

    def _save_or_warn(self, state: dict[str, Any]) -> None:
        try:
            self.save(state)
        except NotWritten as error:
            log.warning(
                "The checkpoint at step %d was not saved, but earlier ones are intact. %s", state["env_steps"], error
            )

    def save(self, state: dict[str, Any]) -> None:
        """Save a checkpoint, and make sure that it has a report, so that a resumed `metrics.jsonl` has no gap."""
        run = self._run
        self._learner.policies.snapshot()  # This raises an error unless the weights are finite.
        self._checkpoints.replay.take_from(state)
        has_trained = state["env_steps"] > self._began_at  # If it has not, the report that it resumed from stands.
        if (self._ended and has_trained) or run.metrics.last.get("env_steps") != state["env_steps"]:
            self._report(None)
        run.metrics.sync()
        self._best.save()
        own = {
            "train_seconds": self._seconds_before + self._elapsed,
            "best_score": self._best.score,
            "loaded": run.result.loaded,
            "first_eval_return_mean": run.result.first_eval_return_mean,
        }
        self._checkpoints.save(state | own, run.config.checkpoint.keep)
        run.saved_steps = state["env_steps"]

    def stop_clock(self) -> None:
        """Stop the training clock and fill in the result, however training has ended."""
        run = self._run
        learner = self._learner
        self._ended = self._ended or time.perf_counter()
        if self._progress.env_steps >= run.config.total_steps:
            run.result.stopped_by = "total_steps"
        self._note_fallbacks()
        run.result.bottleneck, run.result.advice = bottleneck.explain(
            run.config, learner.ledger.seconds(), self._elapsed, learner.ledger.counts()["sampled"]
        )
        self._fill_result()
        if run.config.trace:
            trace.write_trace(run.folder.path / "trace.json", list(learner.ledger.spans))

    def conclude(self, state: dict[str, Any]) -> None:
        """Save the final state and policy."""
        run = self._run
        policies = self._learner.policies
        policies.snapshot()  # This raises an error unless the weights are finite.
        final = run.folder.path / "policy.pt", {key: state[key] for key in checkpoints.POLICY_KEYS}
        try:
            self.save(state)
        except NotWritten as error:
            with suppress(NotWritten):  # The policy is smaller, and may fit where the checkpoint did not.
                archive.write(*final)
            kept = f"its last checkpoint is of step {run.saved_steps:,}" if run.saved_steps else "it has no checkpoint"
            raise NotWritten(f"The run was not saved at step {state['env_steps']:,}, and {kept}. {error}") from error
        archive.write(*final)
        if league := self._learner.league:
            write_league(run.folder.path / "league", league, run.config.policies.names[0], state["env_steps"])
        remaining = [name for name, player in policies.players.items() if player == name]
        run.result.weights_sha256 = policies.sha256(*remaining)
        run.result.policies = {
            name: {"weights_sha256": policies.sha256(name), "eval_return_mean": None} for name in remaining
        }

    def evaluate_final(self) -> None:
        """Evaluate and diagnose the run. Close the training envs first, since a simulator may allow one instance."""
        run = self._run
        if run.config.eval.episodes and run.result.stopped_by:
            stopped_by = run.result.stopped_by
            run.result.stopped_by = None  # The run is not finished until the evaluation is.
            evaluation = self._evaluate()
            run.result.stopped_by = stopped_by
            run.record(evaluation)
            row = reports.evaluation(evaluation)
            run.report({"env_steps": self._progress.env_steps} | row)
            self._consider_best(row)
            self._best.save()
        if run.result.final_return is not None:
            costs = budgets.costs_in(run.metrics.last, self._budgets, run.result.eval_return_mean is not None)
            run.result.budgets = {key: {"cost": costs[key], "budget": one} for key, one in self._budgets.items()}
        self._diagnose()

    def _diagnose(self) -> None:
        run = self._run
        progress = self._progress
        name = self._run.config.policies.scored[0]
        if self._learner.league:  # A league's opponents learn as fast as the policy does.
            return
        if progress.representative and (rows := [with_last_100_means(row) for _, row in read_rows(run.folder.path)]):
            history = learning.History(
                config=run.config,
                blueprint=run.job.plan.blueprints[name],
                rows=rows,
                first_return=progress.first_return,
                last_returns=progress.returns[name],
                solved_at=run.job.env.reward_threshold,
            )
            run.result.diagnosis = learning.diagnose(history)

    def _fill_result(self) -> None:
        result = self._run.result
        progress = self._progress
        counts = self._progress.counts()
        result.env_steps = progress.env_steps
        result.updates = progress.updates
        result.lag_max = progress.lag_max
        result.train_seconds = self._seconds_before + self._elapsed
        result.steps_per_second = progress.env_steps / result.train_seconds
        result.steps = {name: counts[name] for name in result.steps}
        for obstacle in filter(None, (backend.obstacle for backend in self._learner.backends.values())):
            result.backend = "torch"
            result.backend_reason = obstacle
        result.worker_restarts = counts["worker_restarts"]
        result.return_mean = progress.return_mean(self._run.config.policies.scored)
