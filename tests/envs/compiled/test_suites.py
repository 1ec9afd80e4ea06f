"""Envs that were not written for the compiler run compiled as they stand, and play as they do in Python."""

import gymnasium as gym
import pytest

from both_ways import assert_compiles, both_ways
from helpers import ROOT

CLOSE = 1e-5  # NumPy has its own sines and exponentials on some CPUs.


def newest(name):
    return max(one for one in gym.registry if one.startswith(f"{name}-v"))


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    for folder in ("examples", "benchmarks"):
        monkeypatch.syspath_prepend(ROOT / folder)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "name",
    "Taxi CartPole Acrobot Blackjack MountainCar MountainCarContinuous Pendulum FrozenLake CliffWalking".split(),  # noqa: SIM905
)
def test_gymnasiums_classic_control_and_toy_text(name):
    assert_compiles(newest(name), steps=250, tolerance=CLOSE)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize(
    "name",
    [
        "greenhouse:Greenhouse",
        *(f"raw_simulators:{one}" for one in ("Reactor", "Cart", "Stage", "Press", "Warehouse", "Quote", "Room")),
        *("corridor:Corridor", "parking:Parking", "bit_flipping:BitFlipping", "reach:Reach"),
    ],
)
def test_the_benchmarks_and_the_examples(name):
    assert_compiles(name, steps=130, tolerance=CLOSE)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_minatar(game):
    assert_compiles(f"MinAtar/{game}-v1", steps=400)


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize(
    "name",
    [
        "repeat_previous:RepeatPrevious",
        "autoencode:Autoencode",
        "battleship:Battleship",
        "concentration:Concentration",
        "count_recall:CountRecall",
        "higher_lower:HigherLower",
        "minesweeper:MineSweeper",
        "multiarmed_bandit:MultiarmedBandit",
        "repeat_first:RepeatFirst",
        "noisy_position_only_cartpole:NoisyPositionOnlyCartPole",
        "noisy_position_only_pendulum:NoisyPositionOnlyPendulum",
        "position_only_cartpole:PositionOnlyCartPole",
        "position_only_pendulum:PositionOnlyPendulum",
        "velocity_only_cartpole:VelocityOnlyCartPole",
    ],
)
def test_popgym(name):
    assert_compiles(f"popgym.envs.{name}Easy", steps=220, tolerance=CLOSE)


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "name",
    [
        "router_queues",
        "antibiotic_cycling",
        "dungeon_crawl",
        "gantry_crane",
        "pairs_trading",
        "home_battery",
        "job_shop",
        "sailing_race",
        "wildfire_crew",
    ],
)
def test_envs_in_unlike_styles(name):
    assert_compiles(f"styles.{name}:make", steps=220, tolerance=CLOSE)


@pytest.mark.full
def test_an_env_that_seeds_itself_from_the_system_matches_until_it_does():
    with both_ways("styles.exam_week:make", copies=1) as pair:
        pair.play(42)
        assert pair.episodes == 1 and pair.compiled.fallback is None
        pair.assert_same_attributes()


WRAPPERS = {
    "FlattenObservation": {},
    "FrameStackObservation": {"stack_size": 3},
    "TimeAwareObservation": {},
    "DelayObservation": {"delay": 2},
    "ClipAction": {},
    "RescaleAction": {"min_action": 0.0, "max_action": 1.0},
    "ClipReward": {"min_reward": -1.0},
    "MaxAndSkipObservation": {},
    "RecordEpisodeStatistics": {},
    "NormalizeObservation": {},
}


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("name", WRAPPERS)
def test_gymnasiums_wrappers(name):
    wrapper = {"_target_": f"gymnasium.wrappers:{name}", **WRAPPERS[name]}
    assert_compiles("Pendulum-v1", steps=60, tolerance=1e-4, wrappers=(wrapper,), kwargs={"max_episode_steps": 25})
