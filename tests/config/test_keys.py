"""Every key changes something, or is refused."""

import ast
import functools
import re
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, ROOT, SMALL, configure, needs_rllib, quick, rows
from pronk.cli import main
from pronk.config.algorithms import BUILT_IN
from pronk.config.compose import GROUPS, Composer
from pronk.config.overrides import parse_override
from pronk.config.values import dump, flatten
from pronk.runs.preflight import unused
from pronk.runs.preflight.job import prepare

LAGGED = "collection=local_async collection.fixed_lag=2 algo.lr=0.02"
REPLAY = "pipeline=replay pipeline.warmup=0"
DQN = "algo=dqn pipeline=transitions pipeline.warmup=0 model.hidden=[8]"
PAIR = "env.factory=games:Together policies.mapping={left:a,right:b}"
# In each job, each override must change what is learned or logged.
CHANGES = {
    "": "seed=1 total_steps=700 algo.lr=0.01 algo.gamma=0.5 algo.lam=0.5 algo.entropy_coeff=0.5 algo.value_coeff=9 "
    "algo.settings=basic algo.critic_lr_factor=9 algo.weight_decay=0.1 algo.optimizer={_target_:torch.optim.SGD} "
    "algo.standardize_advantages=true algo.max_grad_norm=0.01 algo.adam_beta1=0.3 algo.adam_beta2=0.5 algo.adam_eps=1 "
    "collection.num_envs=4 collection.rollout_length=4 collection.workers=2 pipeline.batch_size=128 "
    "pipeline.broadcast_interval=3 pipeline.stages=[{_target_:extensions.no_rewards,value:0}] env.id=Acrobot-v1 "
    "env.factory=games:Together env.kwargs={sutton_barto_reward:true} env.vectorization=python "
    "env.wrappers=[gymnasium.wrappers.TimeAwareObservation] model.encoder={_target_:extensions.Encoder,width:3} "
    "model.hidden=[5] model.activation=relu model.shared=true model.memory=gru model.normalize_observations=false "
    "model.reward_limit=0.01 model.layer_norm=true "
    "model.normalize_rewards=false model.clip_rewards=true engine.precision=bf16 engine.backend=torch "
    "stop.seconds=1e-9 eval.episodes=5 "
    "eval.every_steps=100 eval.max_steps=3 eval.off_policy_episodes=3 checkpoint.every_steps=100 trace=true "
    "checkpoint.every_seconds=1e-9 report.every_steps=300",
    "report.every_steps=1000": "report.every_seconds=1e-9",
    "checkpoint.every_steps=1": "checkpoint.keep=1",
    "env.id=toys:Bandit-v0 total_steps=400": "stop.return_mean=0",
    "algo=impala": "algo.epochs=3 algo.minibatch_size=16",
    LAGGED: "algo.rho_clip=0.5 algo.c_clip=0.5 algo.pg_rho_clip=0.5 algo.behavior_kl_coeff=9 collection.fixed_lag=1",
    f"algo=appo {LAGGED}": "algo.clip=0.01 algo.target_period=1 algo.target_ratio_clip=1 algo.kl_coeff=5",
    "algo=appo algo.kl_coeff=1": "algo.kl_target=1e-9 algo.epochs=3 algo.minibatch_size=16",
    "algo=ppo env.id=toys:Risk env.kwargs.chance=0.02": "algo.outlier_memory=0 algo.curiosity=1",
    "algo=ppo env=pendulum": "algo.noise_lr_factor=9 algo.log_std_ceiling=-3",
    "algo=ppo env=pendulum algo.log_std_ceiling=-3": "algo.bounds_coeff=9",
    "algo=pqn": "algo.epsilon=0 algo.lam=0 algo.epochs=1 algo.minibatch_size=16",
    "env.id=toys:Recall-v0": "model.sparse_features=true",
    "algo=ppo env.id=hard_tasks:Ramp": "model.tame_runaways=false",
    "algo=ppo": "algo.clip=1e-3 algo.epochs=1 algo.minibatch_size=16 algo.value_clip=1e-3 algo.kl_stop=1e-9",
    "algo=ppg algo.policy_iterations=2": "algo.architecture=detach algo.policy_iterations=3 algo.aux_start_steps=999 "
    "algo.aux_epochs=1 algo.aux_minibatch_size=16 algo.aux_lr=0.1 algo.clone_coeff=9",
    DQN: "algo.n_step=1 algo.updates_per_step=1 algo.minibatch_size=8 algo.target_period=9 algo.target_rate=1 "
    "algo.epsilon=0 algo.epsilon_spread=999 algo.double=false algo.dueling=false algo.huber_delta=1e-3 "
    "algo.max_grad_norm=1e-3 algo.gamma=0.5 pipeline.capacity=64 pipeline.warmup=128 pipeline.prioritized=true",
    f"{DQN} pipeline.prioritized=true": "pipeline.alpha=0.1 pipeline.beta=0.1",
    f"{DQN} algo=sac env=pendulum": "algo.critic_lr_factor=5 algo.temperature=1 algo.temperature_lr=0 "
    "algo.target_entropy=0.6 algo.random_steps=0 algo.n_step=3 model.log_std=-1 "
    "algo.critic_steps=128 algo.center_entropy=false algo.policy_delay=1 algo.endless_pessimism=1 model.action_scale=1",
    f"{DQN} algo=sac env=pendulum algo.random_steps=0 algo.critic_steps=128": "algo.critic_steps_noise=1",
    f"{DQN} algo=sac env.id=toys:Aim algo.n_step=1": "algo.pessimism=1 algo.actor_pessimism=0",
    f"{DQN} algo=iql": "algo.expectile=0.5 algo.beta=0 algo.max_weight=1",
    f"{DQN} algo=td3 env=pendulum algo.random_steps=0": "algo.noise=0.5 algo.target_noise=0 "
    "algo.target_noise_clip=0.01 algo.policy_delay=1 algo.critic_steps=128",
    "algo=td3 env=pendulum pipeline=transitions pipeline.warmup=0 algo.lr=0.1": "algo.saturation_coeff=0",
    "pipeline=circular": "pipeline.buffer_batches=2 pipeline.uses=3",
    REPLAY: "pipeline.capacity=64 pipeline.warmup=256 pipeline.replay_ratio=2 pipeline.prioritized=true",
    f"{REPLAY} algo._target_=extensions:Errorless": "pipeline.prioritized=true",
    f"{REPLAY} pipeline.prioritized=true": "pipeline.alpha=0.1 pipeline.beta=0.1",
    "model=gru": "model.memory_size=8 model.last_action=true model.last_reward=true",
    "model=transformer": "model.memory_steps=2",
    "env=pendulum": "model.log_std=-1",
    PAIR: "policies.mapping={right:a} policies.train=[a] policies.algo={a:{lr:0.1}} "
    "policies.events=[{step:99,policy:a,action:freeze}]",
}
# These need a fault, a cluster, a GPU or a second process to show, and have tests of their own that set them.
ELSEWHERE = {
    "config/test_checks.py": "device run_dir",
    "collection/test_collector.py": "collection.in_flight collection.max_restarts collection.stall_seconds "
    "collection.compress collection.preempt_fraction",
    "data/test_threaded.py": "pipeline.loader_threads pipeline.loader_queue_size pipeline.learner_queue_size "
    "pipeline.on_full pipeline.max_lag",
    "collection/test_datasets.py": "collection.dataset pipeline.demonstrations pipeline.demonstration_share",
    "algorithms/test_constraints.py": "algo.constraints",
    "runs/test_fine_tuning.py": "model.freeze algo.loaded_kl_coeff",
    "data/test_extras.py": "env.sums algo.sequence_length algo.burn_in",
    "data/test_hindsight.py": "pipeline.hindsight",
    "data/test_transitions.py": "pipeline.saved_mb",
    "learners/test_group.py": "learners.count learners.compress learners.max_gradient_lag learners.max_restarts",
    "agents/test_network.py": "engine.compile engine.threads",
    "agents/test_normalizers.py": "policies.load",
    "processes/two_nodes.py": "ray.address ray.wait_seconds",
    "tracking/test_mlflow.py": "tracking.enabled tracking.uri report.progress",
    "tracking/test_tensorboard.py": "tracking.tensorboard",
    "tracking/test_rebuild.py": "tracking.artifacts tracking.experiment",
    "diagnostics/test_bottleneck.py": "report.prometheus_port",
    "sweeps/test_sweep.py": "sweep.parallel sweep.target_return",
    "sweeps/test_search.py": "sweep.trials sweep.prune_after sweep.metric sweep.direction sweep.finalists "
    "sweep.fresh_seeds",
    "sweeps/test_population.py": "sweep.population sweep.every_steps changes",
    "learners/test_league.py": "policies.league policies.league_size policies.league_every_steps",
    "envs/test_central_critic.py": "model.central_critic",
    "sweeps/test_growth.py": "sweep.max_seeds",
    "runs/test_finding.py": "name tracking.tags eval.min_return",
    "envs/compiled/test_jobs.py": "env.compile",
    "envs/test_own_env.py": "env.mask_key env.find_masks env.strict",
    "envs/test_atari.py": "env.preprocess",
    "agents/test_images.py": "model.channels model.standardize_pixels",
    "agents/test_saved.py": "model.critic_only",
    "runs/test_research.py": "env.info env.schedule eval.greedy eval.variants",
    "processes/on_pretend_gpus.py": "collection.device",
}


def outcome(*overrides):
    result = quick("total_steps=256", *overrides)
    logged = [(row["env_steps"], sorted(row)) for row in rows(result.run_dir)]
    files = sorted(path.name for path in result.run_dir.rglob("*") if path.parent.name != "replay")
    return result.weights_sha256, result.eval_return_mean, logged, files


@functools.cache
def baseline(job):
    first = outcome(*job.split())
    assert first == outcome(*job.split())
    return first


@pytest.mark.sampled(every=10)
@pytest.mark.parametrize(("job", "change"), [(job, one) for job, each in CHANGES.items() for one in each.split()])
def test_a_key_changes_the_outcome(job, change):
    assert outcome(*job.split(), change) != baseline(job)


def strings(file):
    """Those in a test file that could be overrides: no comment, docstring, expected message or list of this file."""
    tree = ast.parse((ROOT / "tests" / file).read_text())
    apart = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr) or getattr(node, "arg", "") == "match"]
    return [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in apart
    ]


def test_no_key_goes_untested():
    composer = Composer()
    choices = [f"{group}={option}" for group in GROUPS[:7] for option in composer.options(group)]
    keys = {key for choice in choices for key in flatten(composer.unresolved([parse_override(choice)]))}
    tested = {change.partition("=")[0] for changes in CHANGES.values() for change in changes.split()}
    for file, listed in ELSEWHERE.items():
        for key in listed.split():
            assert any(re.search(rf"(?<![\w.]){re.escape(key)}(\.\S*)?=", text) for text in strings(file)), key
            tested.add(key)
    assert {key for key in keys if not key.endswith(".name")} == tested - {"algo.settings"}


@pytest.mark.parametrize(
    ("job", "key"),
    [
        ("", "model.memory_size=8"),
        ("model=gru", "model.memory_steps=8"),
        ("", "model.log_std=-1"),
        ("", "model.action_scale=2"),
        ("", "algo.bounds_coeff=1"),
        ("env=pendulum algo.bounds_coeff=0", "algo.log_std_ceiling=-1"),
        ("model.normalize_rewards=false", "model.reward_limit=5"),
        ("algo=sac env=pendulum pipeline=transitions", "algo.settings=basic"),
        (DQN, "algo.settings=basic"),
        ("", "collection.max_restarts=0"),
        ("collection=local_async", "collection.max_restarts=9"),
        ("model.hidden=[]", "model.activation=relu"),
        ("model.hidden=[]", "model.layer_norm=true"),
        ("algo=qlearning", "model.shared=true"),
        (REPLAY, "pipeline.alpha=0.1"),
        (DQN, "pipeline.alpha=0.1"),
        (DQN, "pipeline.replay_ratio=2"),
        (DQN, "eval.greedy=false"),
        (REPLAY, "pipeline.beta=0.1"),
        (PAIR, "env.id=Acrobot-v1"),
        (f"{PAIR} policies.train=[a]", "policies.algo.b.lr=0.1"),
        ("algo=ppo", "algo.noise_lr_factor=3"),
        pytest.param("algo=ppo engine=rllib", "checkpoint.keep=1", marks=needs_rllib),
        ("", "ray.wait_seconds=1"),
        ("", "model.channels=first"),
        ("", "model.standardize_pixels=true"),
        ("", "env.preprocess=false"),
        ("collection=ray_sync", "collection.device=cuda"),
    ],
)
def test_a_key_that_would_change_nothing_is_refused(job, key, examples):
    with pytest.raises(pronk.Refused, match=rf"{'.'.join(key.partition('=')[0].split('.')[:3])} has no effect"):
        quick(*job.split(), key)
    assert not Path("outputs").exists()


def test_a_loaded_policy_refuses_another_model_and_so_does_a_resume():
    first = quick("model.hidden=[5]")
    assert quick("model.hidden=[5]", f"policies.load.default={first.run_dir}").status == "finished"
    with pytest.raises(pronk.Refused, match=r"model\.hidden has no effect on a loaded policy"):
        quick("model.hidden=[6]", f"policies.load.default={first.run_dir}")
    with pytest.raises(pronk.Refused, match=r"collection\.max_restarts has no effect"):
        pronk.train([f"resume={first.run_dir}", "collection.max_restarts=1"])


def test_a_files_idle_key_gets_a_warning_and_a_sweep_needs_a_key_in_one_job(caplog):
    Path("experiments").mkdir()
    Path("experiments/wide.yaml").write_text("model: {memory: gru, memory_size: 8}")
    assert quick("+experiment=wide", "model.memory=none").status == "finished"
    assert "model.memory_size has no effect" in caplog.text
    sweep = ["-m", "model.memory_size=8", "sweep.parallel=1", *QUIET, *LOCAL, *SMALL]
    assert (main([*sweep, "model.memory=none,gru"]), main([*sweep, "seed=0,1"])) == (0, 2)


@pytest.mark.parametrize(
    "job",
    [
        REPLAY,
        *(f"algo={algo}" for algo in BUILT_IN if algo not in ("sac", "td3", "bc", "iql")),
        "algo=iql collection=local_sync",
        "algo=sac env=pendulum",
        "algo=td3 env=pendulum",
    ],
)
def test_no_default_is_taken_for_an_idle_key_of_the_users(job):
    """`unused.USUAL` must have the values that `conf/` gives."""
    config = configure(*job.split())
    assert unused.check_unused([prepare(config)], flatten(dump(config))) == []
    values = flatten(dump(configure("algo=dqn"))) | flatten(dump(configure("algo=ppo")))
    values |= {key: value for key, value in flatten(dump(configure("algo=dqn"))).items() if key.startswith("pipeline")}
    assert {key: values[key] for key in unused.USUAL} == unused.USUAL
