"""What a user's algorithm can state for itself."""

import re
from pathlib import Path

import pytest
import torch

import pronk
from helpers import ROOT, Bench, checkpoint, configure, quick, rows, spawned
from pronk.config.algorithms import BUILT_IN
from pronk.errors import PronkError

TEMPERED = ["algo=ppo", "algo._target_=extensions:Tempered", "algo.goal=5"]


@pytest.mark.parametrize("how", ["zero_grad", "new_data"])
def test_what_a_hand_written_loop_does_to_the_weights_changes_nothing(how):
    meddled = quick("algo._target_=extensions:Meddles", f"algo.how={how}", "engine.backend=torch")
    assert meddled.weights_sha256 == quick("engine.backend=torch").weights_sha256


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("learners", ["single", "ps_async", pytest.param("ps_sync", marks=pytest.mark.full)])
def test_a_subclass_trains_a_head_and_a_parameter_in_a_group_of_their_own_and_resumes(learners):
    first = quick(*TEMPERED, f"learners={learners}", *["learners.compress=true"] * (learners != "single"))
    reached = rows(first.run_dir)[-1]["algo/temperature"]
    assert reached == pytest.approx(0.1 * first.updates, abs=0.25)
    moments = checkpoint(first.run_dir)["optimizers"]["default"]
    assert (len(moments["side"]["first"]), len(moments["main"]["first"])) == (64 + 1, 9155 + 65)
    pronk.train([f"resume={first.run_dir}", f"total_steps={first.env_steps + 1}"])
    assert rows(first.run_dir)[-1]["algo/temperature"] > reached


def test_a_group_steps_its_own_weights_alone():
    bench = Bench(*TEMPERED)
    *_, side = bench.algorithm.losses(bench.columns())
    before = {name: tensor.clone() for name, tensor in bench.policy.state_dict().items()}
    bench.algorithm.losses = lambda _: [side]
    bench.update(None)
    changed = [name for name, tensor in bench.policy.state_dict().items() if not torch.equal(tensor, before[name])]
    assert changed == ["guess_head.weight"]
    side.optimizer = "sied"
    with pytest.raises(PronkError, match="names the optimizer sied, but parameter_groups has only main, side"):
        bench.scheme.flat["default"].place(side.optimizer)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo.goal=9", "algo.goal is too high"),
        ("algo.history=1e13", "Lower algo.history"),
        ("algo.lr=0", "algo.lr must be above 0"),
    ],
)
def test_a_subclasss_checks_and_memory_needs_are_heeded(override, message):
    with pytest.raises(pronk.Refused, match=message):
        quick(*TEMPERED, override)


class Actions(pronk.Callback):
    def __init__(self):
        self.seen = []

    def on_batch(self, batch, policy):
        self.seen.append((batch.actions.unique().tolist(), batch.log_probs.unique().tolist()))


@pytest.mark.parametrize("collection", ["local_sync", "ray_sync"])
def test_a_way_of_acting_travels_with_the_weights(collection):
    job = ["algo._target_=extensions:Scripted", "env.id=toys:Constant-v0", f"collection={collection}"]
    quick(*job, "total_steps=384", callback=(actions := Actions()))
    assert actions.seen == [([0], [0])] * 4 + [([1], [0])] * 2


def test_a_way_of_acting_cannot_break_a_mask():
    with pytest.raises(PronkError, match=r"Always\.act chose an action that is not legal"):
        quick("algo._target_=extensions:Scripted", "env.id=toys:Shapes-v0", "env.kwargs.obs=masked")


def test_a_policy_moves_to_an_algorithm_with_more_heads_but_not_to_one_that_acts_by_another(examples):
    first = quick("algo=ppo")
    frozen = ["algo.lr=1e-30", "algo.aux_lr=1e-30", "algo.policy_iterations=1"]
    assert (
        quick("algo=ppg", *frozen, f"policies.load.default={first.run_dir}").eval_return_mean == first.eval_return_mean
    )
    with pytest.raises(pronk.Refused, match="none fits this algorithm's head q"):
        quick("algo=qlearning", f"policies.load.default={first.run_dir}")


def test_no_code_asks_which_algorithm_it_has_but_the_rllib_mapping():
    names = "|".join(BUILT_IN)
    asks = re.compile(
        rf"is(instance|subclass)\([^)]*\b({names})(Settings)?\b|\.name\s*(==|!=|(not )?in) \W*({names})\b", re.I
    )
    files = [file for file in ROOT.glob("platform/pronk/**/*.py") if asks.search(file.read_text())]
    assert {file.parent.name for file in files} == {"rllib"}


def test_whatever_an_algorithm_keeps_goes_on_after_a_resume():
    job = ["algo._target_=extensions:Keeps", "env.id=toys:Constant-v0", "eval.episodes=0"]
    whole, first = quick(*job, "total_steps=640"), quick(*job, "total_steps=512")
    pronk.train([f"resume={first.run_dir}", "total_steps=640", "algo.gamma=0.5"])
    expected, ours = (
        {k: v for k, v in rows(one.run_dir)[-1].items() if k.startswith("algo/")} for one in (whole, first)
    )
    assert ours == expected | {"algo/gamma": 0.5} and (ours["algo/recent"], ours["algo/mean"]) == (8 + 9 + 10, 5)


def test_a_state_that_cannot_be_stored_is_refused_at_the_start_by_its_key():
    with pytest.raises(pronk.Refused, match=r"Unstorable.state_dict\(\)\['stats'\]\['running'\] is a Running"):
        quick("algo._target_=extensions:Unstorable", "run_dir=run")
    assert not rows("run")


def test_constants_from_an_unseeded_generator_stay_on_resume_and_those_from_the_settings_follow_them():
    run_dir = quick("algo._target_=extensions:Drawn", "algo.gamma=0.9").run_dir
    for steps in (800, 1000):
        pronk.train([f"resume={run_dir}", f"total_steps={steps}", "algo.gamma=0.5"])
    logged = [row for row in rows(run_dir) if "algo/weight" in row]
    assert len({(row["algo/weight"], row["algo/coin"], row["algo/projection"]) for row in logged}) == 1
    assert (logged[0]["algo/horizon"], logged[-1]["algo/horizon"]) == pytest.approx((10, 2))


def test_an_encoders_random_constant_must_be_a_buffer():
    with pytest.raises(pronk.Refused, match="register_buffer"):
        quick("model.encoder={_target_:extensions.DrawnEncoder,kept:false}")
    result = quick("model.encoder={_target_:extensions.DrawnEncoder,kept:true}")
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("norm=L2", "L2"),
        ("norm=l2", "L2"),
        ("power=2", 2),
        ("pair=[3,2]", (3, 2.0)),
        ("either=3", 3),
        ("either=auto", "auto"),
        ("sizes=[1,2]", [1, 2]),
    ],
)
def test_a_setting_may_have_any_plain_type(override, value):
    found = getattr(configure("algo._target_=extensions:Typed", f"algo.{override}").algo, override.partition("=")[0])
    assert repr(found) == repr(value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("norm=L3", "one of L1, L2"),
        ("power=true", "one of 1, 2"),
        ("pair=[1]", "a list of 2"),
        ("pair=[0.5,1]", "whole"),
    ],
)
def test_a_value_of_another_type_is_refused(override, message):
    with pytest.raises(pronk.Refused, match=message):
        configure("algo._target_=extensions:Typed", f"algo.{override}")


def test_a_run_is_evaluated_without_its_algorithms_module(examples):
    result = quick("algo=qlearning", "run_dir=run")
    Path("qlearning.py").unlink()
    with spawned("eval", "run") as process:
        assert process.wait() == 0 and f"{result.eval_return_mean:.1f}" in process.stdout.read()


def test_an_algorithms_own_modules_and_target_copies_learn_compiled_and_resume():
    job = ["algo=ppo", "algo._target_=extensions:OwnNetworks", "algo.lr=0.02"]
    first, reference = (quick(*job, f"engine.backend={name}") for name in ("compiled", "torch"))
    errors, expected = (
        [row["loss/slow"] for row in rows(one.run_dir) if "loss/slow" in row] for one in (first, reference)
    )
    assert errors[:3] == pytest.approx(expected[:3], rel=1e-3) and errors[-1] < errors[0] / 10
    pronk.train([f"resume={first.run_dir}", f"total_steps={first.env_steps + 1}"])
    assert rows(first.run_dir)[-1]["loss/slow"] < errors[0] / 10
