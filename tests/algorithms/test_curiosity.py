"""The bonus for novel observations, beside any algorithm."""

from dataclasses import dataclass

import pytest
import torch

import pronk
from helpers import LOCAL, SMALL, Bench, checkpoint, quick, rows, train
from pronk.backends.base import TorchBackend

LOCK = ["env.id=hard_tasks:Lock", "env.kwargs.length=24", "eval.episodes=1"]
REPLAYED = "pipeline=transitions pipeline.warmup=64 model.hidden=[16]"


@pytest.mark.parametrize(
    "job", ["algo=ppo total_steps=1.5e5", pytest.param("algo=dqn total_steps=3e4", marks=pytest.mark.full)]
)
def test_it_opens_a_lock_that_chance_does_not(job):
    curious = train(*LOCK, *job.split(), "algo.curiosity=[[0,1],['${total_steps}',0]]")
    assert (curious.eval_return_mean, curious.backend) == (1, "compiled")
    assert train(*LOCK, *job.split()).eval_return_mean == 0


@pytest.mark.full
def test_a_constant_weight_does_not_keep_the_policy_from_a_reward_that_it_has_found():
    field = "[" + ",".join(["SFFFFFF", *["FFFFFFF"] * 5, "FFFFFFG"]) + "]"
    job = ["algo=dqn", "env.id=FrozenLake-v1", f"env.kwargs={{desc:{field},is_slippery:false,max_episode_steps:15}}"]
    runs = [train(*job, "algo.curiosity=1", "total_steps=6e4", f"seed={seed}") for seed in range(3)]
    assert [run.eval_return_mean for run in runs] == [1, 1, 1]


def test_the_bonus_shrinks_once_the_env_pays_and_fades_with_the_errors():
    bench = Bench("algo=ppo", "algo.curiosity=1", "algo.gamma=0.98", *LOCK, "collection.num_envs=64")
    curiosity = bench.trainer.companions["curiosity"]
    backend = TorchBackend("default/curiosity", curiosity, bench.scheme)
    columns = bench.columns()

    def size():
        return float(curiosity.bonus(columns, True, backend.precompute)[columns.valid].std())

    assert size() == pytest.approx(0.2, rel=0.02)
    columns.rewards[0, 0] = 1
    assert size() == pytest.approx(1 / 7, rel=0.02)
    columns.rewards[0] = 1
    assert size() == pytest.approx(1 - 0.98, rel=0.02)
    for network in (curiosity.predictor, curiosity.target):
        network.head.weight.data /= 10  # and so are the errors
    assert size() == pytest.approx((1 - 0.98) / 10, rel=0.02)


def test_the_bonus_is_for_what_is_new_and_averages_zero():
    bench = Bench("algo=ppo", "algo.curiosity=1", *LOCK, "collection.num_envs=64")
    curiosity = bench.trainer.companions["curiosity"]
    backend = TorchBackend("default/curiosity", curiosity, bench.scheme)
    columns = bench.columns()
    for _ in range(200):
        backend.learn(columns, torch.ones(()))
    assert float(curiosity.bonus(columns, True, backend.precompute).sum()) == pytest.approx(0, abs=1e-3)
    columns.obs["obs"][3, 5] = 20
    assert divmod(int(curiosity.bonus(columns, False, backend.precompute).argmax()), 64) == (2, 5)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize(
    "job",
    [
        "algo=impala model=gru",
        "algo=appo pipeline=circular",
        "algo=ppg algo.policy_iterations=2",
        f"algo=sac env=pendulum {REPLAYED}",
        f"algo=td3 env=pendulum {REPLAYED}",
        "algo=awr",
        "algo=ppo env.id=toys:Shapes env.kwargs.obs=mixed",
        "algo=ppo env.factory=games:Together policies.mapping={left:a,right:b} policies.train=[a]",
        "algo=ppo learners=allreduce",
    ],
)
def test_it_changes_what_any_algorithm_learns_and_is_logged(job, examples):
    curious = quick(*job.split(), "algo.curiosity=1")
    assert curious.backend == "compiled" and rows(curious.run_dir)[-2]["algo/curiosity"] > 0
    if "learners" in job:
        first, second = (own["curiosity"]["default/curiosity"] for own in checkpoint(curious.run_dir)["learners"])
        torch.testing.assert_close(first, second)
    else:
        assert curious.weights_sha256 != quick(*job.split()).weights_sha256


def test_no_return_has_the_bonus_in_it():
    result = quick("algo.curiosity=100", "env.id=toys:Constant", "env.kwargs.ends_after=5")
    assert result.return_mean == result.eval_return_mean == 5


def test_a_resume_keeps_what_is_familiar_or_may_turn_it_on():
    first = quick("algo=ppo", "algo.curiosity=1")
    before = checkpoint(first.run_dir)
    pronk.train([f"resume={first.run_dir}", "total_steps=640"])
    after = checkpoint(first.run_dir)
    old, new = (state["learners"][0]["curiosity"]["default/curiosity"] for state in (before, after))
    torch.testing.assert_close(old["predictor"], new["predictor"], atol=3e-3, rtol=0)
    assert new["widest"] >= old["widest"] > 0
    steps = [state["optimizers"]["default/curiosity"]["curiosity"]["steps"].unique() for state in (before, after)]
    assert steps[1] == steps[0] + 1
    plain = quick("algo=ppo")
    pronk.train([f"resume={plain.run_dir}", "total_steps=900", "algo.curiosity=1"])
    assert "algo/curiosity" in rows(plain.run_dir)[-2]


def test_a_callback_cannot_turn_it_on_in_vain():
    class TurnsOn(pronk.Callback):
        def on_report(self, metrics, run):
            run.set("algo.curiosity", 1)

    with pytest.raises(pronk.Refused, match="cannot be turned on while the job runs"):
        train(*LOCAL, *SMALL, callback=TurnsOn())


@dataclass(frozen=True, kw_only=True)
class OwnSettings(pronk.PpoSettings):
    curiosity: float = 0.0


def test_a_users_key_of_that_name_stays_theirs(monkeypatch):
    import extensions

    monkeypatch.setattr(extensions, "Own", type("Own", (pronk.Ppo,), {"Settings": OwnSettings}), raising=False)
    result = quick("algo=ppo", "algo._target_=extensions:Own", "algo.curiosity=0.5")
    assert result.weights_sha256 == quick("algo=ppo").weights_sha256
