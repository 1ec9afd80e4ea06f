import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ROOT, configure, needs_box2d
from pronk import Refused
from pronk.config import checks
from pronk.config.compose import Composer
from pronk.config.overrides import parse_override
from pronk.config.values import Schedule, dump, flatten
from pronk.runs.preflight.job import prepare


@pytest.mark.parametrize(
    ("algo", "collection", "pipeline"),
    [
        ("impala", "ray_async", "threaded"),
        ("appo", "ray_async", "circular"),
        ("ppo", "local_sync", "direct"),
        ("ppg", "local_sync", "direct"),
    ],
)
def test_an_algorithm_brings_companions_that_can_be_overridden(algo, collection, pipeline):
    config = configure(f"algo={algo}")
    assert (config.algo.name, config.collection.name, config.pipeline.name) == (algo, collection, pipeline)
    config = configure("collection=local_async", f"algo={algo}", "pipeline=replay")
    assert (config.collection.name, config.pipeline.name) == ("local_async", "replay")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("total_steps=2e6", "total_steps=2000000"),
        ("total_steps=2_000_000", "total_steps=2000000"),
        ("algo=PPO", "algo=ppo"),
        ("collection=Ray-Sync", "collection=ray_sync"),
        ("env=Acrobot-v1", "env.id=Acrobot-v1"),
        ("model.memory=LSTM", "model=lstm"),
        ("+seed=3", "seed=3"),
        ("experiment=cartpole_ppo", "+experiment=cartpole_ppo"),
    ],
)
def test_what_people_type_means_the_clean_form(typed, clean):
    assert configure(typed) == configure(clean)


@pytest.mark.parametrize("path", ["a b/résumé (1),x", "it's", "C:\\runs\\", "2024"])
def test_a_path_needs_no_quotes(path):
    assert configure(f"run_dir={path}").run_dir == path


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo.gama=0.9", "Did you mean algo.gamma?"),
        ("+algo.gama=0.9", "Did you mean algo.gamma?"),
        ("total_step=5", "Did you mean total_steps?"),
        ("algo=impla", "Did you mean impala?"),
        ("env.id=CartPol-v1", "Did you mean CartPole-v1?"),
        ("env.id=no_such_module:X-v0", "env.id: cannot import"),
        ("+env.kwargs.gravty=1", "gravty"),
        ("algo.kl_stop=3", "algo.kl_stop is not a key of algo=impala"),
        ("algo=ppo collection.in_flight=3", "no effect under collection=local_sync"),
        ("algo.lr=nan", "algo.lr must be a finite number"),
        ("algo.lr=-1", "algo.lr must be at least 0"),
        ("algo.lr=0", "algo.lr must be above 0"),
        ("algo.lr=[[5,1],[2,1]]", "rising env steps"),
        ("algo.epochs=1e9", "algo.epochs must be at most 1000"),
        ("algo=ppg algo.aux_epochs=1e9", "algo.aux_epochs must be at most 1000"),
        ("algo=dqn algo.n_step=1e6", "algo.n_step must be at most 10000"),
        ("algo=appo pipeline.uses=1e9", "pipeline.uses must be at most 10000"),
        ("eval.episodes=1e9", "eval.episodes must be at most 1e+06"),
        ("total_steps=0", "total_steps must be at least 1"),
        ("total_steps=1.5", "total_steps must be a whole number"),
        ("stop.seconds=inf", "stop.seconds must be a finite number"),
        ("pipeline.max_lag=0 pipeline.broadcast_interval=4", "Set pipeline.max_lag=3"),
        ("pipeline.max_lag=1 collection.fixed_lag=2", "Set pipeline.max_lag=2"),
        ("collection.fixed_lag=1 pipeline.on_full=drop_oldest", "Set pipeline.on_full=block"),
        ("algo=ppg learners=ps_async", "Set learners=ps_sync"),
        ("collection=ray_sync collection.preempt_fraction=0.5", "two or more workers"),
        ("collection.preempt_fraction=0.5", "no effect under collection=ray_async"),
        ("collection.workers=3", "Set collection.num_envs=66"),
        ("pipeline.batch_size=3000", "Set pipeline.batch_size=4096"),
        ("learners.count=2", "Set learners=allreduce"),
        ("algo=ppo model=lstm algo.minibatch_size=50", "Set algo.minibatch_size=64"),
        ("env=pendulum env.vectorization=native", "Pendulum-v1 has no vector form"),
        ("model=nature_cnn", "needs an image"),
        ("pipeline=replay pipeline.capacity=1e12", "Lower pipeline.capacity"),
        ("pipeline.learner_queue_size=1e9", "Lower pipeline.learner_queue_size"),
        ("algo=ppg algo.policy_iterations=1e9", "Lower algo.policy_iterations"),
        ("seed=1,2", "Add -m"),
        ("hydra.run.dir=x", "hydra.run.dir has no effect"),
        ("sweep.parallel=2", "no effect on a single job"),
        ("seed=${nowhere}", "seed cannot be resolved"),
        ("seed", "Write KEY=VALUE"),
    ],
)
def test_a_refusal_says_how_to_mend_it(overrides, message):
    with pytest.raises(Refused) as refusal:
        prepare(configure(*overrides.split()))
    assert message in str(refusal.value)


def test_all_problems_come_in_one_refusal():
    with pytest.raises(Refused) as refusal:
        configure("algo.gamma=2", "seed=-1", "typo=1")
    assert len(refusal.value.problems) == 3


def test_cuda_is_refused_without_it(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(Refused, match="Set device=cpu"):
        prepare(configure("device=cuda"))


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "mujoco", None)
    with pytest.raises(Refused, match=r'pip install "\.\[mujoco\]"'):
        prepare(configure("env=mujoco"))


def test_ppo_on_stale_data_gets_a_warning():
    assert not list(checks.warnings(configure("algo=ppo")))
    assert not list(checks.warnings(configure("algo=impala")))
    assert "lagged" in next(checks.warnings(configure("algo=ppo", "collection=ray_async")))
    assert "replayed" in next(checks.warnings(configure("algo=ppg", "pipeline=replay")))


def test_a_schedule_is_linear_between_points_and_flat_outside():
    schedule = Schedule(((10, 1.0), (20, 3.0), (40, 0.0)))
    assert [schedule(steps) for steps in (0, 10, 15, 20, 30, 40, 99)] == [1, 1, 2, 3, 1.5, 0, 0]


SHIPPED = [f"experiment={path.stem}" for path in sorted(ROOT.glob("experiments/*.yaml"))] + [
    f"{path.parent.name}={path.stem}"
    for path in sorted(ROOT.glob("conf/*/[!_]*.yaml"))
    if path.parent.name != "sweep" and "cnn" not in path.stem
]
# They need data, and `collection/test_datasets.py` runs them.
OFFLINE = ["algo=bc", "algo=iql", "collection=dataset", "experiment=pendulum_bc", "experiment=pendulum_iql"]
SHIPPED = [one for one in SHIPPED if one not in OFFLINE]
NEEDS = {"algo=td3": ["env=pendulum"], "algo=sac": ["env=pendulum"], "pipeline=transitions": ["algo=dqn"]}


@pytest.mark.parametrize(
    "choice", [pytest.param(one, marks=[needs_box2d] * ("box2d" in one or "lunarlander" in one)) for one in SHIPPED]
)
def test_everything_shipped_composes_validates_and_finds_its_env(choice, examples):
    if "fetch" in choice:
        pytest.importorskip("gymnasium_robotics")  # an extra with an older MuJoCo than `make setup` installs
    config = configure(choice, *NEEDS.get(choice, ()))
    assert checks.validate(dump(config)) == config
    assert prepare(config).plan.blueprints


COMPOSER = Composer()
BASES = [["algo=ppg", "pipeline=replay"], ["algo=appo", "learners=ps_async"], ["collection=ray_sync"]]
KEYS = {key for base in BASES for key in flatten(COMPOSER.unresolved([*map(parse_override, base)]))}
KEYS = sorted(KEYS | {key.partition(".")[0] for key in KEYS} | {"seed.x", "algo._target_", "policies.algo.default.lr"})
ODD = (
    "0 1 -1 7 0.5 1e400 1e18 nan null true '' [] [1] [[1,2]] [a,[b]] {} {a:1} {a:{b:[]}} ${seed} ${algo} ??? é range(3)"
)
VALUES = st.sampled_from(ODD.split()) | st.integers().map(str) | st.text(max_size=6)


@settings(max_examples=250)
@given(
    st.sampled_from(BASES),
    st.lists(st.tuples(st.sampled_from(["", "+", "~"]), st.sampled_from(KEYS), VALUES), min_size=1, max_size=2),
)
def test_any_override_gives_a_valid_job_or_a_refusal(base, changes):
    try:
        overrides = [*map(parse_override, [*base, *(f"{sign}{key}={value}" for sign, key, value in changes)])]
        config = COMPOSER.config([one for one in overrides if not one.is_sweep_override()])
    except Refused as refusal:
        assert refusal.problems and all(refusal.problems)
    else:
        assert checks.validate(dump(config)) == config


def test_a_preset_runs_under_other_options_and_keeps_what_still_applies():
    config = configure("+experiment=acrobot_impala", "collection=ray_sync")
    assert (config.collection.name, config.collection.rollout_length, config.algo.lam) == ("ray_sync", 16, 0.95)
    assert configure("+experiment=pendulum_ppo", "algo=impala").algo.gamma == 0.95
    with pytest.raises(Refused, match="fixed_lag has no effect"):
        configure("+experiment=acrobot_impala", "collection=ray_sync", "collection.fixed_lag=1")
