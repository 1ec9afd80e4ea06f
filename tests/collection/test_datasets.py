"""Minari datasets: recording them, reading them, refusing them, and learning from them."""

import json
import shutil
import tracemalloc
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import pronk
from hard_tasks import Lock
from helpers import QUIET, TAXI, assert_adds_up, configure, quick, rows, train
from pronk.cli import main
from pronk.data.replay.demonstrations import Demonstrations
from pronk.runs.preflight.job import prepare
from toys import trouble

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
BRIEF = ["total_steps=4000", "model.hidden=[8]", "eval.episodes=1", "eval.max_steps=16"]


def record(run, out, *options):
    assert main(["record", str(run.run_dir), "--out", str(out), *options]) == 0
    return minari.MinariDataset(Path(out, "data"))


def source_of(dataset, *overrides):
    return prepare(configure("algo=bc", f"collection.dataset={dataset}", *overrides)).datasets["collection.dataset"]


def by_minari(monkeypatch, env, episodes, **keys):
    """A dataset that pronk had no part in, under an id."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("lab/own-v0", episodes, **spaces, **keys)
    return "lab/own-v0"


def opened(env):
    observations, actions = [env.reset()[0]], []
    for _ in range(env.length):
        actions.append(env.right_action())
        observations.append(env.step(actions[-1])[0])
    last = np.arange(env.length) == env.length - 1
    ends = {"rewards": last * 1.0, "terminations": last, "truncations": last & False}
    return EpisodeBuffer(observations=np.array(observations), actions=np.array(actions), **ends)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pendulum")
    teacher = train("+experiment=pendulum_ppo", f"run_dir={folder}/teacher")
    record(teacher, folder / "good", "--episodes", "60")
    record(teacher, folder / "mixed", "--episodes", "60", "--random", "60")
    return folder, teacher.eval_return_mean


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """Episodes of Pendulum, for the tests that learn nothing from them."""
    folder = tmp_path_factory.mktemp("untrained")
    record(quick("env=pendulum", f"run_dir={folder}/run"), folder / "data", "--episodes", "60", "eval.max_steps=200")
    return folder / "data"


def test_recorded_episodes_are_the_envs_own_and_minari_makes_that_env():
    dataset = record(
        quick("env=pendulum"), "some where/run 1", "--episodes", "11", "--random", "2", "eval.max_steps=999"
    )
    assert (dataset.total_episodes, dataset.total_steps, dataset.id) == (13, 2600, "run_1-v0")
    env = dataset.recover_environment()
    for episode in dataset:
        env.reset()
        cos, sin, speed = episode.observations[0]
        env.unwrapped.state = np.array([np.arctan2(sin, cos), speed])
        steps = [env.step(action) for action in episode.actions[:20]]
        np.testing.assert_allclose([step[0] for step in steps], episode.observations[1:21], atol=1e-2)
        np.testing.assert_allclose([step[1] for step in steps], episode.rewards[:20], atol=1e-2)
        assert episode.truncations.nonzero()[0].tolist() == [199] and not episode.terminations.any()
    assert len({episode.observations[0, 0] for episode in dataset}) == 13
    assert dataset[12].actions.std() > 1 > dataset[0].actions.std()


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize(
    ("obs", "act"),
    [
        ("nested", "multi"),
        ("masked", "discrete"),
        ("channels_last", "scaled"),
        ("scalar", "box"),
        ("discrete", "whole"),
    ],
)
def test_any_spaces_go_out_and_come_back_and_are_learned_from(obs, act):
    env = ["env.id=toys:Shapes", f"env.kwargs={{obs:{obs},act:{act}}}"]
    dataset = record(quick(*env, "total_steps=64"), "data", "--episodes", "3", "eval.greedy=false")
    source = source_of("data", *env)
    drawn = source.read().draw(200, 1, np.random.default_rng(0))
    actions = source.spaces.actions.to_env(drawn.actions[0])
    np.testing.assert_allclose(actions.reshape(200, -1).sum(1), drawn.rewards[0], rtol=1e-4, atol=1e-4)
    for part in source.spaces.parts:
        stored = np.concatenate([part.pick(episode.observations)[:-1] for episode in dataset]).astype(part.dtype)
        assert {row.tobytes() for row in drawn.obs[part.name][0]} == {row.tobytes() for row in stored}
    for algo in ("bc", "iql"):
        small = ["collection.num_envs=16", "total_steps=1200", "engine.backend=compiled"]
        assert_adds_up(train(f"algo={algo}", "collection.dataset=data", *env, *BRIEF, *small))


@pytest.mark.full
def test_cloning_matches_the_teacher_and_iql_beats_it_on_data_that_is_half_random(pendulum):
    folder, teacher = pendulum
    good, mixed, judged = (
        train(f"+experiment=pendulum_{algo}", f"collection.dataset={folder / data}")
        for algo, data in (("bc", "good"), ("bc", "mixed"), ("iql", "mixed"))
    )
    assert good.eval_return_mean > teacher / 0.95 and judged.eval_return_mean > -200 > mixed.eval_return_mean
    assert good.return_mean is None and judged.backend == "compiled"


@pytest.mark.full
@pytest.mark.parametrize(
    ("offline", "online"),
    [
        ("bc", "algo=ppo total_steps=2e4"),
        ("iql", "algo=iql collection=local_sync total_steps=2e4"),
    ],
)
def test_a_policy_that_was_learned_offline_goes_on_online(offline, online, pendulum):
    first = train(f"+experiment=pendulum_{offline}", f"collection.dataset={pendulum[0] / 'good'}")
    load = f"policies.load.default={first.run_dir}"
    second = train("env=pendulum", *online.split(), load, "eval.episodes=64", "eval.every_steps=2000")
    assert min(row.get("eval/return_mean", 0) for row in rows(second.run_dir)) > -500  # random play has -1,200
    assert second.eval_return_mean > -300 and second.weights_sha256 != first.weights_sha256
    assert "value" in pronk.load_policy(second.run_dir).blueprint.heads


@pytest.mark.parametrize(("offline", "online"), [("bc", "ppo"), ("iql", "sac")])
def test_an_offline_policy_is_where_an_online_run_starts(offline, online, untrained):
    first = train(f"algo={offline}", "env=pendulum", f"collection.dataset={untrained}", *BRIEF)
    job = [f"algo={online}", "env=pendulum", f"policies.load.default={first.run_dir}", *BRIEF, "algo.lr=1e-30"]
    second = train(*job, "total_steps=64")
    assert second.eval_return_mean == pytest.approx(first.eval_return_mean, rel=0.01)


@pytest.mark.full
def test_sac_goes_on_from_an_offline_policy_without_a_dip(pendulum):
    first = train("+experiment=pendulum_iql", f"collection.dataset={pendulum[0] / 'good'}")
    job = ["algo=sac", "env=pendulum", f"policies.load.default={first.run_dir}", "total_steps=12000"]
    for seed in range(3):
        run = train(*job, "eval.episodes=32", "eval.every_steps=250", f"seed={seed}")
        assert min(row.get("eval/return_mean", 0) for row in rows(run.run_dir)) > run.first_eval_return_mean - 100
        assert run.eval_return_mean > -300 and run.weights_sha256 != first.weights_sha256
        assert "value" not in pronk.load_policy(run.run_dir).blueprint.heads


@pytest.mark.parametrize(
    "job",
    [
        "algo=dqn total_steps=5000",
        pytest.param("algo=sac total_steps=2e4 env.kwargs.box=true model.hidden=[64,64]", marks=pytest.mark.full),
    ],
)
def test_demonstrations_open_a_lock_that_chance_does_not(job, monkeypatch):
    env = Lock(box="box" in job)
    dataset = by_minari(monkeypatch, env, [opened(env)], data_format="arrow" if "box" in job else "hdf5")
    job = [*job.split(), "env.id=hard_tasks:Lock", "eval.episodes=1"]
    shown = [f"pipeline.demonstrations={dataset}", "pipeline.prioritized=true"]
    returns = [train(*job, *shown, f"seed={seed}").eval_return_mean for seed in range(3)]
    assert returns == [1, 1, 1]
    assert train(*job).eval_return_mean == 0


@pytest.mark.parametrize("share", [0.25, 0.5, 0.9])
def test_each_update_has_its_share_of_demonstrations(share, monkeypatch):
    dataset = source_of(by_minari(monkeypatch, Lock(), [opened(Lock())]), "env.id=hard_tasks:Lock").read()
    rng = np.random.default_rng(0)
    shown = Demonstrations(dataset, share)
    places = shown.places(640)
    own = dataset.draw(int((~places).sum()), 3, rng)
    own.rewards[0] = -1 - np.arange(own.rewards.shape[1])
    mixed = shown.among(own, places, rng)
    assert (mixed.rewards[0, ~places] == own.rewards[0]).all()
    assert np.abs((mixed.rewards[0] >= 0).reshape(10, 64).sum(1) - 64 * share).max() < 1
    assert not (mixed.terminated[:-1] & mixed.valid[:-1] & mixed.valid[1:])[:, places].any()
    assert not (~mixed.valid[1] & mixed.valid[2])[places].any()


@pytest.mark.full
def test_an_offline_job_resumes_and_sweeps(untrained, capsys):
    job = ["env=pendulum", f"collection.dataset={untrained}", *BRIEF]
    first = train("algo=iql", *job)
    assert pronk.train([f"resume={first.run_dir}", "total_steps=9000"]).updates > first.updates > 0
    assert rows(first.run_dir)[-1]["env_steps"] >= 9000
    sweep = ["-m", "algo=bc", "sweep.parallel=1", *job, *QUIET]
    assert main([*sweep, "algo=bc,iql"]) == main([*sweep, "sweep.trials=2", "algo.adam_beta1=interval(0.1,0.9)"]) == 0
    assert main([*sweep, "seed=0,1", "sweep.metric=auc"]) == 2
    assert "Set sweep.metric=eval/return_mean" in capsys.readouterr().err


def test_an_action_that_the_datas_mask_forbids_counts_as_legal_there(monkeypatch):
    flags = {"terminations": np.zeros(2, bool), "truncations": np.zeros(2, bool)}
    masks = {"action_mask": np.tile(np.int8([1, 0, 0, 0, 0, 0]), (3, 1))}
    episode = EpisodeBuffer(observations=np.arange(3), actions=np.array([4, 0]), rewards=[0, 0], infos=masks, **flags)
    source = source_of(by_minari(monkeypatch, gym.make(TAXI), [episode]), f"env={TAXI}")
    drawn = source.read().draw(50, 1, np.random.default_rng(0))
    legal = {
        int(obs): np.flatnonzero(mask).tolist() for obs, mask in zip(*(x[0] for x in drawn.obs.values()), strict=True)
    }
    assert legal == {0: [0, 4], 1: [0]}


def test_reading_takes_little_more_memory_than_the_rows(monkeypatch):
    steps = 20_000
    flags = {"terminations": np.zeros(steps, bool), "truncations": np.zeros(steps, bool)}
    episode = {"observations": np.ones((steps + 1, 4), np.float32), "actions": np.ones(steps, int)}
    episodes = [EpisodeBuffer(**episode, rewards=np.ones(steps), **flags) for _ in range(25)]
    source = source_of(by_minari(monkeypatch, gym.make("CartPole-v1"), episodes))
    tracemalloc.start()
    dataset = source.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * Path("store/lab/own-v0/data/main_data.hdf5").stat().st_size
    drawn = dataset.draw(5000, 100, np.random.default_rng(0))
    assert drawn.truncated.any() and (drawn.truncated[:-1] == ~drawn.valid[1:]).all()


def in_episode(key, change):
    def damage(data):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            values = change(file["episode_7"].pop(key)[()])
            if values is not None:
                file["episode_7"][key] = values

    return damage


def in_metadata(**changes):
    def damage(data):
        (data / "metadata.json").write_text(json.dumps(json.loads((data / "metadata.json").read_text()) | changes))

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda data: (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:9999]),
            "truncated",
        ),
        (lambda data: (data / "main_data.hdf5").unlink(), "is damaged: its metadata .* No data found"),
        (lambda data: (data / "metadata.json").write_text("{"), "is damaged: its metadata"),
        (lambda data: (data / "metadata.json").unlink(), "metadata.json is missing"),
        (lambda data: shutil.rmtree(data.parent), "is no folder, and no Minari dataset"),
        (in_metadata(total_steps=500), "do not have the 500 steps"),
        (in_metadata(total_steps=10**14), "GiB of memory"),
        (in_metadata(total_episodes=61), "episode 60 cannot be read"),
        (in_metadata(total_episodes=0), "has no steps"),
        (in_episode("rewards", lambda x: x * np.nan), "episode 7 .* a reward that is not finite"),
        (in_episode("observations", lambda x: x * np.inf), "episode 7 .* not a finite"),
        (in_episode("observations", lambda x: x[:-1]), "episode 7 .* shape"),
        (in_episode("actions", lambda x: x * np.nan), "episode 7 .* an action that is not in its space"),
        (in_episode("actions", lambda x: x[:-1]), "200 rewards, and 199 actions"),
        (in_episode("truncations", lambda x: None), "episode 7 cannot be read"),
    ],
)
def test_a_damaged_dataset_is_refused_with_the_cause(damage, words, untrained, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    damage(Path(shutil.copytree(untrained, "copy"), "data"))
    with pytest.raises(pronk.Refused, match=f"collection.dataset=copy .*{words}"):
        train("algo=bc", "env=pendulum", "collection.dataset=copy")
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("algo=bc collection.dataset=D", r"observations obs \(3,\) .* on Pendulum-v1. CartPole-v1 has obs \(4,\)"),
        ("algo=dqn pipeline.demonstrations=D", "pipeline.demonstrations=.* has the observations"),
        ("algo=bc collection.dataset=D env=pendulum env.wrappers=[W]", r"actions action \(1,\) from \(-2\) to \(2\)"),
        ("algo=bc", "Set collection.dataset"),
        ("algo=bc collection=local_sync", "would copy its own actions"),
        ("algo=ppo collection=dataset collection.dataset=D", "Set algo=bc or algo=iql"),
        ("algo=iql collection.dataset=D algo.curiosity=1", "steps none"),
        ("algo=bc collection.dataset=D stop.return_mean=1", "plays no training episodes"),
        ("algo=dqn pipeline.demonstration_share=0.2", "has no effect with no demonstrations"),
    ],
)
def test_a_job_that_does_not_fit_its_data_is_refused(job, words, untrained):
    wrapper = "{_target_:gymnasium.wrappers.RescaleAction,min_action:0,max_action:1}"
    with pytest.raises(pronk.Refused, match=words):
        train(*job.replace("W", wrapper).replace("=D", f"={untrained}").split())


def test_a_recording_never_replaces_a_folder_or_leaves_half_of_one(capsys):
    run = str(quick().run_dir)
    assert main(["record", run, "--episodes", "1", "--out", run]) == 2
    assert "exists already" in capsys.readouterr().err
    breaks = trouble("raise", at=3)
    assert main(["record", run, "--episodes", "1", "--out", "new/data", breaks]) == 1
    assert not list(Path("new").iterdir())
