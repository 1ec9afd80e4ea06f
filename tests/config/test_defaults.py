"""An algorithm's defaults follow the env's spaces, and give way to whatever the user sets."""

from pathlib import Path

import pytest

import pronk
from helpers import ALGOS, configure, quick, train
from pronk.cli import main
from pronk.store.folder import Folder


@pytest.mark.parametrize("algo", ALGOS)
def test_defaults_follow_the_spaces_and_not_the_name(algo):
    def settings(*overrides):
        return configure(f"algo={algo}", *overrides).algo

    assert settings() == settings("env=toys:Bandit") == settings("env=minigrid", "model=mlp")
    for limit in ("env.kwargs.max_episode_steps=200", "env.kwargs.max_episode_steps=999"):
        assert settings("env=pendulum", limit) == settings("env=MountainCarContinuous-v0", limit) != settings()
    assert settings("env=pendulum", limit) == settings("env=MountainCarContinuous-v0")
    assert settings("env=minatar") == settings("env=minigrid") != settings() != settings("env=atari")
    assert settings("env=minatar").entropy_coeff(0) >= 0.01
    assert settings("env=atari").standardize_advantages == (algo != "impala")
    assert settings("env=atari", "algo.settings=basic") == settings("algo.settings=basic")


def test_what_a_user_sets_wins_even_if_it_is_the_usual_value():
    Path("conf/algo").mkdir(parents=True)
    Path("conf/algo/mine.yaml").write_text("# @package _global_\ndefaults: [ppo, _self_]\nalgo: {minibatch_size: 512}")
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text("algo: {minibatch_size: 512}")
    assert configure("algo=ppo", "env=pendulum").algo.minibatch_size == 256
    for way in ("algo=ppo algo.minibatch_size=512", "algo=mine", "algo=ppo +experiment=mine"):
        algo = configure("env=pendulum", *way.split()).algo
        assert (algo.minibatch_size, algo.critic_lr_factor) == (512, 4)


def test_basic_settings_take_one_step_on_each_batch_and_rllib_gets_them():
    basic = configure("algo.settings=basic").algo
    assert (basic.epochs, basic.minibatch_size, basic.lam, basic.lr(0)) == (1, None, 1, 4e-3)
    assert configure("engine=rllib", "env=pendulum").algo == basic
    with pytest.raises(pronk.Refused, match="must be tuned or basic"):
        configure("algo.settings=best")


def test_a_run_stores_the_settings_that_it_had_and_cfg_needs_no_env(capsys):
    assert Folder(quick("algo=ppo", "env=pendulum").run_dir).read_config()["algo"]["critic_lr_factor"] == 4
    assert main(["env.id=Absent-v0", "--cfg"]) == 0
    assert "defaults for vectors" in capsys.readouterr().err


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_critics_factor_scales_the_step_of_its_own_weights_alone(backend, shared):
    def weights(*overrides):
        job = ["algo.settings=basic", "total_steps=1", f"engine.backend={backend}", f"model.shared={shared}"]
        return pronk.load_policy(quick(*job, "algo.lr=0.01", *overrides).run_dir).network.state_dict()

    start, once, thrice = weights("algo.lr=1e-30"), weights(), weights("algo.critic_lr_factor=3")
    for name in (name for name in start if not name.startswith("inputs")):
        factor = 3 if name.startswith(("critic", "value_head")) else 1
        assert thrice[name] - start[name] == pytest.approx(factor * (once[name] - start[name]), abs=1e-6), name
    assert (once["value_head.bias"] - start["value_head.bias"]).abs() > 1e-3


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_the_noises_factor_scales_the_step_of_the_log_deviation_alone(backend):
    def weights(factor):
        job = ["algo.settings=basic", "total_steps=1", f"engine.backend={backend}", "env=pendulum"]
        return pronk.load_policy(quick(*job, f"algo.noise_lr_factor={factor}").run_dir).network.state_dict()

    once, thrice = weights(1), weights(3)
    assert once["log_std"].abs() > 1e-3
    assert thrice.pop("log_std") == pytest.approx(3 * once.pop("log_std"))
    assert all(thrice[name].equal(once[name]) for name in once)


@pytest.mark.full
@pytest.mark.parametrize("algo", ["impala", "appo"])
def test_the_defaults_swing_the_pendulum_up_under_lag(algo):
    job = ["env=pendulum", "env.vectorization=envpool", "collection=local_async", "collection.fixed_lag=1"]
    assert train(f"algo={algo}", *job, "total_steps=1e6").eval_return_mean > -250


@pytest.mark.parametrize(
    ("env", "n_step"),
    [
        ("env=pendulum", 1),
        ("env=pendulum env.kwargs.max_episode_steps=1000", 1),
        ("env.id=Hopper-v5", 3),
        pytest.param("env.id=Ant-v5", 3, marks=pytest.mark.full),
        pytest.param("env.id=HalfCheetah-v5", 1, marks=pytest.mark.full),
        pytest.param("env.id=CheetahRun-v1 env.vectorization=envpool", 1, marks=pytest.mark.full),
    ],
)
def test_targets_have_several_steps_only_where_long_episodes_end_by_themselves(env, n_step):
    jobs = (["algo=sac", "seed=0"], ["algo=td3", "seed=1"])
    assert {configure(*job, *env.split()).algo.n_step for job in jobs} == {n_step}


@pytest.mark.parametrize(
    ("job", "envs", "length"),
    [
        *((f"algo={algo}", 8, 256) for algo in ALGOS),
        ("collection.workers=2", 8, 256),
        ("collection.workers=16", 64, 32),
        ("collection.num_envs=64", 64, 32),
        ("collection.num_envs=4", 4, 32),
        ("collection.rollout_length=16", 64, 16),
        ("algo.settings=basic", 64, 32),
        ("model=gru", 64, 32),
        ("model.memory=auto", 16, 128),
        ("env.kwargs.max_episode_steps=200", 64, 32),
    ],
)
def test_an_endless_task_has_long_rollouts_unless_the_user_shapes_the_batch(job, envs, length, caplog):
    limit = [] if "max_episode_steps" in job else ["env.kwargs.max_episode_steps=1000"]
    collection = configure("env=pendulum", *limit, job).collection
    assert (collection.num_envs, collection.rollout_length) == (envs, length)
    assert "do not fit" not in caplog.text


@pytest.mark.parametrize("envs", [8, 64])
def test_a_searchs_preset_keeps_the_shape_of_its_batch_on_an_endless_task(envs):
    job = ["algo=ppo", "env=pendulum", "env.kwargs.max_episode_steps=1000", "total_steps=64000", "eval.episodes=1"]
    search = ["algo.clip=interval(0.1,0.3)", "sweep.trials=1", "sweep.metric=final", "run_dir=search"]
    assert main(["-m", *job, f"collection.num_envs={envs}", *search, "tracking.enabled=false"]) == 0
    assert f"num_envs: {envs}\n" in Path("search/best.yaml").read_text()
