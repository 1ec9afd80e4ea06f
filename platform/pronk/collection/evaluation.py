"""Whole episodes on envs of their own, through the same runner that collects for training."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from pronk.collection.runner import Runner, RunnerPlan
from pronk.config.sections import EnvSettings, EvalSettings
from pronk.envs.episodes import LastInfo, by_key
from pronk.envs.recipe import Recipe
from pronk.errors import carrying_frames
from pronk.rollout import Episodes, Exploration, Snapshot
from pronk.system.seeds import derive
from pronk.text.markup import as_html

LENGTH = 16  # steps between looks at which episodes have ended


@dataclass(frozen=True)
class Evaluation:
    """What `pronk.evaluate` found."""

    returns: list[float]  # one for each episode; with several policies, the mean over those that learn
    policy_returns: dict[str, list[float]]
    lengths: list[float]
    capped: int  # episodes cut short at eval.max_steps
    info: dict[str, float]  # `success_rate`, each `KEY_sum`, and for each key of `env.info` the last step's `KEY_mean`
    variants: dict[str, "Evaluation"] = field(default_factory=dict)

    @property
    def return_mean(self) -> float:
        """Return the mean of the episodes' returns."""
        return float(np.mean(self.returns))

    @property
    def length_mean(self) -> float:
        """Return the episodes' mean length, in env steps."""
        return float(np.mean(self.lengths))

    def policy_mean(self, policy: str) -> float:
        """Return the mean return of one policy among several."""
        return float(np.mean(self.policy_returns[policy]))

    def _repr_html_(self) -> str:
        means = {"episodes": len(self.returns), "return_mean": self.return_mean, "length_mean": self.length_mean}
        means |= self.info | {f"{name} return_mean": one.return_mean for name, one in self.variants.items()}
        return as_html([list(means), [f"{value:.6g}" for value in means.values()]])


@dataclass(frozen=True)
class Evaluator:
    """A callable that plays whole episodes with some weights, on the env and on each of its variants."""

    plan: RunnerPlan
    variants: Mapping[str, Recipe]
    settings: EvalSettings
    scored: Sequence[str]  # the policies whose returns count
    seed: int
    exploration: Exploration | None = None  # a way of acting for every policy, in place of its own

    def __call__(self, weights: Mapping[str, np.ndarray]) -> Evaluation:
        variants = {name: self._play(recipe, weights) for name, recipe in self.variants.items()}
        return dataclasses.replace(self._play(self.plan.recipe, weights), variants=variants)

    def _play(self, recipe: Recipe, weights: Mapping[str, np.ndarray], alone: bool = False) -> Evaluation:
        """Play the episodes in waves, one to each env. Taking the first episodes to finish would favour short ones."""
        settings = self.settings
        ended = list[Episodes]()
        capped = 0
        length = max(n for n in range(1, LENGTH + 1) if settings.max_steps % n == 0)
        runner: Runner | None = None
        with carrying_frames(), ExitStack() as stack:
            for played in range(0, settings.episodes, self.plan.envs):
                envs = min(self.plan.envs, settings.episodes - played)
                seed = derive(self.seed, "evaluation", played)
                if runner and runner.envs.count == envs:
                    runner.restart(seed)
                else:
                    stack.close()
                    plan = dataclasses.replace(self.plan, recipe=recipe, envs=envs, length=length)
                    try:
                        runner = Runner(plan, seed, greedy=settings.greedy)
                    except Exception:  # The simulator may allow only one instance, which training has or had.
                        if alone or played or (self.plan.envs > 1 and not recipe.settings.batched):
                            raise
                        return self._play_in_new_process(recipe, weights)
                    stack.callback(runner.close)
                snapshot = Snapshot(
                    0, dict(weights), dict.fromkeys(weights, self.exploration) if self.exploration else {}
                )
                whole, cut_short = _first_episodes(runner, snapshot, settings.max_steps // length)
                ended = [*ended, *whole, cut_short]
                capped += len(cut_short.envs)
        return self._summary(ended, capped, recipe.settings)

    def _play_in_new_process(self, recipe: Recipe, weights: Mapping[str, np.ndarray]) -> Evaluation:
        from joblib.externals.loky import ProcessPoolExecutor

        executor = ProcessPoolExecutor(1)
        try:
            return executor.submit(self._play, recipe, weights, alone=True).result()
        finally:
            executor.shutdown(kill_workers=True)

    def _summary(self, ended: list[Episodes], capped: int, settings: EnvSettings) -> Evaluation:
        info = LastInfo()
        lengths = list[float]()
        for episodes in ended:
            info.add(episodes, len(lengths))
            lengths += episodes.lengths.tolist()
        returns = {name: np.concatenate([one.returns[name] for one in ended]).tolist() for name in ended[0].returns}
        scores = np.mean([returns[name] for name in self.scored], 0).tolist()
        return Evaluation(scores, returns, lengths, capped, info.means(settings))


def _first_episodes(runner: Runner, snapshot: Snapshot, rollouts: int) -> tuple[list[Episodes], Episodes]:
    """Play each env's first episode. Return those that ended, and those that had not after so many rollouts."""
    playing = np.ones(runner.envs.count, bool)
    ended = []
    for _ in range(rollouts):
        episodes = runner.rollout(snapshot).info.episodes
        snapshot = dataclasses.replace(snapshot, weights={})
        firsts = np.sort(np.unique(episodes.envs, return_index=True)[1])
        ended.append(episodes.select(firsts[playing[episodes.envs[firsts]]]))
        playing[episodes.envs] = False
        if not playing.any():
            break
    unfinished = runner.episodes.unfinished()
    unfinished.info = by_key([runner.envs.sums.take(env) for env in range(runner.envs.count)])
    return ended, unfinished.select(np.flatnonzero(playing))
