import numpy as np
import pytest
import torch

import pronk
from helpers import Bench, checkpoint, quick, rows, train
from pronk.collection.ledger import Ledger
from pronk.data.loader import Loader


def test_statistics_cover_all_workers_valid_steps_and_returns_stay_raw():
    class Keep(pronk.Callback):
        seen = ()

        def on_batch(self, batch, policy):
            self.seen = (*self.seen, batch.obs["obs"][:-1][batch.valid])

    keep = Keep()
    result = quick("collection.workers=2", callback=keep)
    seen, weights = torch.cat(keep.seen), checkpoint(result.run_dir)["policies"]["default"]["weights"]
    torch.testing.assert_close(weights["inputs.mean"], seen.mean(0))
    torch.testing.assert_close(weights["inputs.scale"], 1 / seen.std(0, correction=0))
    last = rows(result.run_dir)[-1]
    assert last["episode/return_mean"] == last["episode/length_mean"]


def test_a_feature_that_is_often_zero_is_scaled_by_its_other_values():
    inputs = Bench("model.sparse_features=true").policy.inputs
    obs = torch.randn(4000, 1, 4, generator=torch.Generator().manual_seed(0)) * 3
    obs[40:, :, 0] = 0
    obs[..., 1] = 0
    inputs.add(inputs.measure({"obs": obs}, torch.ones(4000, 1, dtype=torch.bool)))
    inputs.refresh()
    rare = obs[:40, 0, 0].square().mean().sqrt().item()
    assert inputs.scale.tolist() == pytest.approx([1 / rare, 0, 1 / 3, 1 / 3], rel=0.03)


def test_rewards_are_scaled_by_the_root_mean_square_of_discounted_returns():
    bench = Bench(
        "env.id=toys:Constant-v0", "env.kwargs={reward:3,ends_after:2}", "algo.gamma=0.5", "collection.rollout_length=6"
    )
    columns = bench.count(bench.batch())
    assert columns.rewards[columns.valid].unique().item() == pytest.approx(3 / np.sqrt((3**2 + 4.5**2) / 2))
    clipped = Bench("env.id=toys:Constant-v0", "env.kwargs.reward=-7", "model.clip_rewards=true")
    assert (clipped.count(clipped.batch()).rewards == -1).all()


@pytest.mark.parametrize("side_by_side", [1, 3])
def test_returns_carry_on_from_one_rollout_to_the_next(side_by_side):
    bench = Bench("env.id=toys:Constant-v0", "env.kwargs.ends_after=9", "algo.gamma=0.9", "collection.rollout_length=5")
    rollouts, load = bench.rollouts(6), Loader(torch.device("cpu"), Ledger())
    for first in range(0, 6, side_by_side):
        bench.count(load(rollouts[first : first + side_by_side]))
    returns = np.cumsum(0.9 ** np.arange(9))
    assert float(bench.trainer.rewards.scale) == pytest.approx(np.sqrt(np.mean(returns**2)))


@pytest.mark.parametrize(("limit", "size"), [("null", 2000**0.5), (10, 10)])
def test_one_rare_reward_counts_in_full_unless_it_is_limited(limit, size):
    bench = Bench(
        "env.id=toys:Constant-v0", "env.kwargs.reward=0", "collection.num_envs=500", f"model.reward_limit={limit}"
    )
    batch = bench.batch()
    batch.columns["default"].rewards[-1, :2] = torch.tensor([1.0, -1.0])
    assert bench.count(batch).rewards.unique().tolist() == pytest.approx([-size, 0, size])


def scale_of(result):
    return float(checkpoint(result.run_dir)["policies"]["default"]["rewards"]["scale"])


def test_a_stages_rewards_are_scaled_as_the_envs_own_would_be():
    task = ["env.id=toys:Constant-v0", "env.kwargs.ends_after=1"]
    staged = quick(*task, "env.kwargs.reward=0.005", "pipeline.stages=[{_target_:'extensions:no_rewards',value:0.1}]")
    assert scale_of(staged) == pytest.approx(0.1)


class SetsGamma(pronk.Callback):
    def on_report(self, metrics, run):
        if metrics["env_steps"] > 300:
            run.set("algo.gamma", 0.5)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("how", ["callback", "resume", "allreduce"])
def test_a_new_discount_reaches_the_reward_scaler(how):
    """Rewards of 1 for ever add up to 2 at the new discount, and to 100 at the old."""
    job = ["env.id=toys:Constant-v0", "total_steps=3000", "eval.episodes=0"]
    if how == "resume":
        result = pronk.train([f"resume={quick(*job).run_dir}", "algo.gamma=0.5", "total_steps=6000"])
    else:
        result = quick(*job, *["learners=allreduce"] * (how == "allreduce"), callback=SetsGamma())
    assert scale_of(result) == pytest.approx(2, rel=0.05)


def moved(shift=0, stretch=1):
    return f"env.wrappers=[{{_target_:'toys:Moved',shift:{shift},stretch:{stretch}}}]"


@pytest.mark.parametrize(("old", "new"), [((1000, 1), (0, 1)), ((0, 1000), (0, 1)), ((0, 1), (0, 1000))])
def test_a_loaded_policy_takes_the_statistics_of_its_new_task_alone(old, new):
    task = ["env.id=toys:Shapes-v0", "env.kwargs.act=scaled", "total_steps=1500", "algo.lr=1e-9"]
    first, fresh = quick(*task, moved(*old)), quick(*task, moved(*new))
    loaded = quick(*task, moved(*new), f"policies.load.default={first.run_dir}")
    ours, expected = (checkpoint(one.run_dir)["policies"]["default"] for one in (loaded, fresh))
    for name in ("inputs.mean", "inputs.scale"):
        torch.testing.assert_close(ours["weights"][name], expected["weights"][name])
    assert scale_of(loaded) == pytest.approx(scale_of(fresh), rel=0.05)
    assert ours["rewards"]["count"] == ours["observations"]["count"] == loaded.env_steps


def test_a_loaded_policy_that_learns_raw_rewards_gives_values_in_their_units():
    first = quick()
    assert scale_of(first) > 2
    assert scale_of(quick("model.normalize_rewards=false", f"policies.load.default={first.run_dir}")) == 1


def test_a_loaded_policy_keeps_its_skill_on_its_own_task_and_across_a_resume():
    first = train("algo=ppo", "total_steps=6e4")
    loaded = train("algo=ppo", f"policies.load.default={first.run_dir}", "algo.lr=1e-9", "total_steps=2048")
    again = pronk.train([f"resume={loaded.run_dir}", "total_steps=4096"])
    before, after = (checkpoint(one.run_dir)["policies"]["default"]["weights"] for one in (first, again))
    assert torch.equal(before["inputs.scale"], after["inputs.scale"])
    assert again.eval_return_mean == pytest.approx(first.eval_return_mean, rel=0.02)


@pytest.mark.parametrize(("level", "rounding"), [(0, 0), (0, 1e-17), (0.3, 0), (-101_325, 0)])
def test_a_feature_that_never_varied_has_no_effect_until_it_does(level, rounding):
    inputs = Bench().policy.inputs
    obs = torch.randn(64, 8, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1e-9, rounding, 1])
    obs[..., 2] += level
    valid = torch.ones(64, 8, dtype=torch.bool)
    for _ in range(100):
        inputs.add(inputs.measure({"obs": obs}, valid))
    inputs.refresh()
    seen = inputs({"obs": obs})["obs"]
    assert seen.std(0).tolist() == pytest.approx([1, 1, 0, 1], abs=0.02)
    for noise in (1e-9, 1e-3, 5):
        assert torch.equal(inputs({"obs": obs + torch.tensor([0, 0, noise, 0])})["obs"], seen)
    obs[0, 0, 2] += 50
    inputs.add(inputs.measure({"obs": obs}, valid))
    inputs.refresh()
    assert inputs({"obs": obs})["obs"][0, 2] > 5
