"""Write a hand-written controller's episodes as a Minari dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pronk.collection.datasets.minari_writer import write_dataset
from pronk.config.scenarios import Scenario
from pronk.config.schema import Config
from pronk.errors import carrying_frames
from pronk.rollout import Columns
from pronk.runs.playing.controllers import Controller, Player, RandomPlayer
from pronk.runs.playing.playback import check_episode_count
from pronk.runs.playing.single_episodes import EpisodeRunner, probe_single
from pronk.system.plugins import locate
from pronk.system.seeds import derive


def record_controller(name: str, config: Config, out: Path, episodes: int, random: int) -> list[list[float]]:
    """Write the dataset. Return the returns of the controller's episodes, and those of the random ones."""
    check_episode_count(episodes + random)
    given = locate(name, "pronk record")
    probed = probe_single(config, "A controller")
    with carrying_frames(), EpisodeRunner(config, probed) as stage:

        def played(player: Player, count: int, stream: int) -> Iterator[Columns[np.ndarray]]:
            for index in range(count):
                yield stage.play(player, Scenario(""), derive(config.seed, "record", stream, index) >> 33).steps

        controller = Controller(given, name, stage.spaces.actions)
        players = [played(controller, episodes, 0), played(RandomPlayer(stage.spaces), random, 1)]
        return write_dataset(out, probed.recipe, stage.spaces, players)
