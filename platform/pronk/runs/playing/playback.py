"""Play a stored run's policies again, to evaluate them, or to record a video or a dataset."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Override

from pronk.agents.exploration.strategies import Uniform
from pronk.agents.loading import read_policies
from pronk.agents.parts.feedback import REWARD
from pronk.agents.saved import SavedPolicy
from pronk.collection.datasets.minari_writer import played_by, write_dataset
from pronk.collection.evaluation import Evaluation, Evaluator
from pronk.collection.global_random import GlobalRandom
from pronk.collection.runner import RunnerPlan
from pronk.config.secrets import refuse_stand_ins
from pronk.config.sections import MOST_EPISODES
from pronk.errors import Refused
from pronk.rollout import Snapshot
from pronk.runs.playing.video import write_video
from pronk.runs.preflight.backend import acts_compiled
from pronk.runs.preflight.job import fitted, has_central_critic, make_evaluator, probe_env
from pronk.store.folder import Folder
from pronk.store.reopen import reopen
from pronk.system.seeds import derive

LONGEST_VIDEO = 3000  # frames
PLAYING_KEYS = (
    "env.",
    "model.encoder.",
    "eval.episodes",
    "eval.max_steps",
    "eval.greedy",
    "eval.variants",
    "seed",
    "collection.num_envs",
)


def check_episode_count(episodes: int) -> None:
    if episodes > MOST_EPISODES:
        raise Refused(f"{episodes:,} episodes are over the limit of {MOST_EPISODES:,}. Ask for fewer.")


class Playback:
    """A stored run's policies, and the env on which to play them."""

    def __init__(self, folder: Folder, checkpoint: str, overrides: Sequence[Override] = ()) -> None:
        for override in overrides:
            key = override.key_or_group
            if not key.startswith(PLAYING_KEYS) or key.startswith("env.schedule") or override.is_sweep_override():
                raise Refused(
                    f"{override.input_line} has no effect on an evaluation, which takes one value for each of seed, "
                    "collection.num_envs, and the keys of eval and env. To set an attribute, use env.kwargs."
                )
        stored = read_policies(folder.path, checkpoint)
        raw = folder.read_config()
        raw["env"]["schedule"], raw["eval"]["every_steps"] = {}, None  # Both belong to training alone.
        self.config = config = reopen(raw, overrides, learns=False)
        refuse_stand_ins(config, ("env", "eval", "model"))
        self._env = probe_env(config, central=has_central_critic(config, stored))
        if self._env.spaces.keys() != stored.keys():
            raise Refused(f"{config.env.label} has other policies than this run was trained with.")
        self.policies = {}
        for name, spaces in self._env.spaces.items():
            player = stored[stored[name]["played_by"]]
            blueprint = fitted(player, spaces, name, config)
            self.policies[name] = SavedPolicy(player | {"blueprint": dataclasses.asdict(blueprint)})

    def evaluate(self, episodes: int | None) -> Evaluation:
        """Evaluate the policies. With the run's own seed and episodes, this repeats its final evaluation."""
        return self._evaluator(episodes)(self._weights())

    def write_dataset(self, out: Path, episodes: int, random: int) -> list[list[float]]:
        """Write a Minari dataset. Return the returns of the policy's episodes, and those of the random ones."""
        check_episode_count(episodes + random)
        if self.config.env.has_agents:
            raise Refused(f"A Minari dataset has one agent, and {self.config.env.label} has several.")
        own = Snapshot(0, self._weights())
        uniform = dataclasses.replace(own, explorations=dict.fromkeys(own.weights, Uniform()))
        evaluator = self._evaluator(None)
        players = enumerate([(own, episodes), (uniform, random)])
        (spaces,) = self._env.spaces.values()
        each = [played_by(evaluator, snapshot, count, index) for index, (snapshot, count) in players]
        return write_dataset(out, self._env.recipe, spaces, each)

    def _weights(self) -> dict[str, np.ndarray]:
        return {name: policy.network.flat_weights() for name, policy in self.policies.items()}

    def _evaluator(self, episodes: int | None) -> Evaluator:
        check_episode_count(episodes or 0)
        config = self.config
        config = dataclasses.replace(
            config, eval=dataclasses.replace(config.eval, episodes=episodes or config.eval.episodes or 10)
        )
        blueprints = {name: policy.blueprint for name, policy in self.policies.items()}
        plan = RunnerPlan(
            self._env.recipe, blueprints, config.collection.envs_per_worker, 1, compiled=acts_compiled(config)
        )
        return make_evaluator(config, self._env, plan)

    def record(self, path: Path) -> int:
        """Write one episode to a file that `check_video` has passed, and return how many frames it has."""
        frames = self._frames()
        first = next(frames)
        if np.ndim(first) not in (2, 3):
            raise Refused(f"{self.config.env.label} draws no frames with render_mode=rgb_array.")
        return write_video(path, itertools.chain([first], frames))

    def _frames(self) -> Iterator[Any]:
        config = self.config
        settings = config.env.with_kwargs({"render_mode": "rgb_array"})
        if not self._env.recipe.vector_only:
            settings = dataclasses.replace(settings, vectorization="python")
        if self._env.recipe.is_atari:
            settings = dataclasses.replace(settings, preprocess=True)
        states = {name: np.zeros((1, one.blueprint.carried_size), np.float32) for name, one in self.policies.items()}
        seed = derive(config.seed, "video")
        for policy in self.policies.values():
            policy.reset(seed)
        with GlobalRandom(seed, settings.batched).swapped_in(), probe_env(config, settings).recipe.open(1) as envs:
            steps = envs.reset(seed)
            for _ in range(min(LONGEST_VIDEO, config.eval.max_steps)):
                yield envs.render()
                if not any(step.active.any() for step in steps.values()):
                    return
                actions = {}
                for name, policy in self.policies.items():
                    active = steps[name].active[:, None]
                    before = np.broadcast_to(states[name], (len(active), policy.blueprint.carried_size))
                    paid = {REWARD: np.broadcast_to(steps[name].rewards, len(active))[:, None]}
                    actions[name], after = policy.act_batch(paid | steps[name].obs, before, config.eval.greedy)
                    states[name] = np.where(active, after, before)
                steps = envs.step(actions)
