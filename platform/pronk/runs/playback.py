"""Play a stored run's policies again, to evaluate them or to record a video."""

import dataclasses
import importlib.util
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from pronk.collection.evaluation import Evaluation, evaluate
from pronk.collection.runner import RunnerPlan
from pronk.config.checks import validate
from pronk.envs import recipe
from pronk.errors import Refused, missing_extra
from pronk.policy.saved import SavedPolicy, read_policies
from pronk.seeds import derive
from pronk.store.folder import Folder

LONGEST_VIDEO = 3000  # frames


class Playback:
    def __init__(self, folder: Folder, checkpoint: str, seed: int | None) -> None:
        stored = read_policies(folder.path, checkpoint)
        self._config = config = validate(folder.read_config())
        self._seed = config.seed if seed is None else seed
        self._policies = {name: SavedPolicy(stored[one["played_by"]]) for name, one in stored.items()}
        self._recipe, spaces = recipe.prepare(config.env, config.policies.mapping)
        if spaces != {name: policy.blueprint.spaces for name, policy in self._policies.items()}:
            raise Refused(f"{config.env.label} no longer has the spaces that this run was trained on.")

    def evaluate(self, episodes: int | None) -> Evaluation:
        """With the run's own seed and episodes, this repeats its final evaluation."""
        config = self._config
        blueprints = {name: policy.blueprint for name, policy in self._policies.items()}
        plan = RunnerPlan(self._recipe, blueprints, config.collection.envs_per_worker, 1)
        weights = {name: policy.network.flat_weights() for name, policy in self._policies.items()}
        settings = dataclasses.replace(config.eval, episodes=episodes or config.eval.episodes or 10)
        return evaluate(plan, weights, settings, self._seed)

    def record(self, path: Path) -> int:
        """Write one episode, and return how many frames it has."""
        if not all(map(importlib.util.find_spec, ("imageio", "imageio_ffmpeg"))):
            raise missing_extra("--video", "video")
        if path.suffix.lower() not in (".mp4", ".gif") or not path.parent.is_dir():
            raise Refused(f"--video {path} must end in .mp4 or .gif, in a folder that exists.")
        import imageio.v2 as imageio

        frames = self._frames()
        first, count = next(frames), 1
        if np.ndim(first) not in (2, 3):
            raise Refused(f"{self._config.env.label} draws no frames with render_mode=rgb_array.")
        options: Any = (
            {"fps": 30, "macro_block_size": 2} if path.suffix.lower() == ".mp4" else {"duration": 33, "loop": 0}
        )
        with imageio.get_writer(path, **options) as writer:
            writer.append_data(first)
            for frame in frames:
                writer.append_data(frame)
                count += 1
        return count

    def _frames(self) -> Iterator[Any]:
        # Atari's vector env draws nothing, so its video shows the newest frame that the policy sees.
        seen = self._recipe.native and self._recipe.is_atari
        settings = self._config.env
        if not seen:
            kwargs = settings.kwargs | {"render_mode": "rgb_array"}
            settings = dataclasses.replace(settings, kwargs=kwargs, vectorization="python")
        states = dict.fromkeys(self._policies)
        with closing(recipe.prepare(settings, self._recipe.mapping)[0].make(1)) as envs:
            steps = envs.reset(derive(self._seed, "video"))
            for _ in range(min(LONGEST_VIDEO, self._config.eval.max_steps)):
                yield next(iter(steps.values())).obs["obs"][0, -1].copy() if seen else envs.render()
                if not any(step.active.any() for step in steps.values()):
                    return
                actions = {}
                for name, policy in self._policies.items():
                    actions[name], state = policy.act_batch(steps[name].obs, states[name])
                    states[name] = state * steps[name].active[:, None]
                steps = envs.step(actions)
