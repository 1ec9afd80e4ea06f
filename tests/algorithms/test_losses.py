"""Each loss against the same formula in plain Python, on a policy that has moved since it acted."""

import copy
import math

import numpy as np
import pytest
import torch

from helpers import Bench
from pronk.algorithms.bases.minibatch import Epochs, Rows

COUNTING = [
    "env.id=toys:Counting-v0",
    "algo.gamma=0.9",
    "algo.lam=0.8",
    "algo.entropy_coeff=0.03",
    "algo.value_coeff=0.7",
]


def steps_of(columns, **networks):
    """A list for each column, of a dict for each step: the probabilities of each network, and the first's values."""
    with torch.no_grad():
        probabilities = {name: net.dist(columns).parameters[:, :, 0].exp().tolist() for name, net in networks.items()}
        values = networks["pi"].values(columns).tolist()
    return [
        [
            {name: each[t][b] for name, each in probabilities.items()}
            | {
                name: getattr(columns, name)[t, b].item()
                for name in ("actions", "rewards", "terminated", "truncated", "valid")
            }
            | {"mu": math.exp(columns.log_probs[t, b]), "value": values[t][b], "next": values[t + 1][b]}
            for t in range(len(columns.valid))
        ]
        for b in range(columns.valid.shape[1])
    ]


def with_targets(columns, weight):
    """The valid steps, each with its V-trace target and advantage. A weight of 1 makes that GAE."""
    for column in columns:
        later = None
        for step in reversed(column):
            g, w = 0 if step["terminated"] else 0.9, min(1, weight(step))
            v_next = step["next"] if later is None or step["terminated"] or step["truncated"] else later
            delta = step["rewards"] + g * step["next"] - step["value"]
            later = step["target"] = step["value"] + w * delta + g * 0.8 * w * (v_next - step["next"])
            step["advantage"] = w * (step["rewards"] + g * (0.8 * v_next + 0.2 * step["next"]) - step["value"])
    return [step for column in columns for step in column if step["valid"]]


def chosen(step, network):
    return step[network][step["actions"]]


def kl(p, q):
    return sum(a * math.log(a / b) for a, b in zip(p, q, strict=True))


def rest_of_loss(step):
    return 0.7 * 0.5 * (step["value"] - step["target"]) ** 2 + 0.03 * sum(p * math.log(p) for p in step["pi"])


def clipped(ratio, advantage, clip):
    return -min(ratio * advantage, min(max(ratio, 1 - clip), 1 + clip) * advantage)


def test_impala():
    bench = Bench("algo=impala", *COUNTING)
    columns = bench.columns()
    bench.shake()
    steps = with_targets(steps_of(columns, pi=bench.policy), lambda s: chosen(s, "pi") / s["mu"])
    expected = np.mean([-s["advantage"] * math.log(chosen(s, "pi")) + rest_of_loss(s) for s in steps])
    (loss,) = bench.algorithm.losses(columns)
    assert (loss.value.item(), loss.steps) == (pytest.approx(expected, rel=1e-5), len(steps))


def test_each_of_impalas_minibatches_has_whole_columns_and_vtrace_from_the_weights_as_they_are():
    bench = Bench("algo=impala", *COUNTING, "algo.minibatch_size=32", "algo.epochs=2")
    columns, order = bench.columns(), torch.Generator().set_state(bench.algorithm.generator.get_state())
    losses = bench.algorithm.losses(columns)
    for seed, chosen_columns in enumerate(torch.cat([torch.randperm(8, generator=order) for _ in range(2)]).split(4)):
        bench.shake(seed=seed)
        own = columns.map(lambda x, index=chosen_columns: x[:, index])
        steps = with_targets(steps_of(own, pi=bench.policy), lambda s: chosen(s, "pi") / s["mu"])
        expected = np.mean([-s["advantage"] * math.log(chosen(s, "pi")) + rest_of_loss(s) for s in steps])
        assert next(losses).value.item() == pytest.approx(expected, rel=1e-5)
    assert next(losses, None) is None


def test_appo():
    bench = Bench("algo=appo", *COUNTING, "algo.clip=0.3", "algo.target_ratio_clip=1.2", "algo.kl_coeff=0.6")
    columns = bench.columns()
    bench.shake(seed=1)
    bench.shake(bench.algorithm.target, seed=2)
    steps = steps_of(columns, pi=bench.policy, anchor=bench.algorithm.target)
    steps = with_targets(steps, lambda s: chosen(s, "anchor") / s["mu"])
    ratios = [min(s["mu"] / chosen(s, "anchor"), 1.2) * chosen(s, "pi") / s["mu"] for s in steps]
    assert any(s["mu"] / chosen(s, "anchor") > 1.2 for s in steps) and max(ratios) > 1.3
    terms = [
        clipped(r, s["advantage"], 0.3) + rest_of_loss(s) + 0.6 * kl(s["anchor"], s["pi"])
        for r, s in zip(ratios, steps, strict=True)
    ]
    assert next(bench.algorithm.losses(columns)).value.item() == pytest.approx(np.mean(terms), rel=1e-5)


def test_ppo():
    bench = Bench("algo=ppo", *COUNTING)
    columns = bench.columns()
    bench.shake(size=0.3)
    steps = with_targets(steps_of(columns, pi=bench.policy), lambda _: 1)
    advantages = np.array([step["advantage"] for step in steps])
    advantages = (advantages - advantages.mean()) / advantages.std()
    terms = [
        clipped(chosen(s, "pi") / s["mu"], a, 0.2) + rest_of_loss(s) for s, a in zip(steps, advantages, strict=True)
    ]
    loss = next(bench.algorithm.losses(columns))
    assert loss.value.item() == pytest.approx(np.mean(terms), rel=1e-5)
    assert loss.metrics["clip_fraction"] > 0


@pytest.mark.parametrize("architecture", ["dual", "detach"])
def test_ppgs_aux_loss(architecture):
    settings = [f"algo.architecture={architecture}", "algo.policy_iterations=1", "algo.epochs=1", "algo.clone_coeff=3"]
    bench = Bench("algo=ppg", *COUNTING, *settings)
    columns, before = bench.columns(), copy.deepcopy(bench.policy)
    targets = [step["target"] for step in with_targets(steps_of(columns, pi=before), lambda _: 1)]
    losses = bench.algorithm.losses(columns)
    assert [next(losses).optimizer for _ in range(2)] == ["main", "aux"]
    bench.shake()
    if architecture == "dual":  # its aux head then says 2 everywhere
        bench.policy.aux_head.weight.data[:], bench.policy.aux_head.bias.data[:] = 0, 2
    steps = [step for column in steps_of(columns, pi=bench.policy, old=before) for step in column if step["valid"]]
    terms = [
        3 * kl(s["old"], s["pi"])
        + 0.5 * (s["value"] - target) ** 2
        + (architecture == "dual") * 0.5 * (2 - target) ** 2
        for s, target in zip(steps, targets, strict=True)
    ]
    assert next(losses).value.item() == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("architecture", ["dual", "detach"])
def test_value_reaches_ppgs_policy_network_in_the_aux_phase_alone(architecture):
    bench = Bench("algo=ppg", f"algo.architecture={architecture}", "algo.policy_iterations=1", "algo.epochs=1")
    if architecture == "dual":
        bench.policy.aux_head.weight.data[:] = 1
    losses, layer = bench.algorithm.losses(bench.columns()), bench.policy.actor.hidden[0].weight
    assert torch.autograd.grad(next(losses).metrics["value"], layer, allow_unused=True)[0] is None
    term = next(losses).metrics["aux_head_value" if architecture == "dual" else "aux_value"]
    assert torch.autograd.grad(term, layer)[0].abs().sum() > 0


@pytest.mark.parametrize("envs", [2, 16])
def test_appo_copies_its_target_by_updates(envs):
    bench = Bench("algo=appo", "algo.target_period=4", f"collection.num_envs={envs}")
    columns, copied = bench.columns(), []
    for _ in range(12):
        bench.update(columns)
        copied.append(np.array_equal(bench.algorithm.target.flat_weights(), bench.policy.flat_weights()))
    assert copied == [False, False, False, True] * 3
    assert bench.algorithm.counters() == {"target_copies": 3}


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1.5), (100, 0.5)])
def test_appos_kl_coefficient_adapts(target, factor):
    bench = Bench("algo=appo", "algo.kl_coeff=2", f"algo.kl_target={target}")
    bench.shake()
    columns = bench.columns()
    assert [bench.update(columns)[0].metrics["kl_coeff"] for _ in range(3)] == [2, 2 * factor, 2 * factor**2]


@pytest.mark.parametrize(("start", "phases"), [(0, [(0, 1, 2, 3), (4, 5, 6, 7)]), (5, [(2, 3, 4, 5)])])
def test_each_aux_phase_covers_its_own_batches_in_every_epoch(start, phases, monkeypatch):
    bench = Bench(
        "algo=ppg",
        "algo.policy_iterations=4",
        "algo.aux_epochs=2",
        "algo.aux_minibatch_size=64",
        f"algo.aux_start_steps={start}",
    )
    seen, loss = {}, bench.algorithm.aux_loss

    def watched(rows):
        seen.setdefault(bench.algorithm.aux_phases, []).extend(rows.obs["obs"][0, :, 0].int().tolist())
        return loss(rows)

    monkeypatch.setattr(bench.algorithm, "aux_loss", watched)
    for index in range(8):
        columns = bench.columns()
        columns.obs["obs"][0, :, 0] = bench.algorithm.env_steps = index
        bench.update(columns)
    assert [sorted(marks) for marks in seen.values()] == [sorted(phase * 8 * 2) for phase in phases]


def test_a_last_minibatch_of_one_and_an_empty_batch_give_finite_updates():
    bench = Bench("algo=ppo", "algo.minibatch_size=63", "algo.epochs=2")
    columns = bench.columns()
    assert [loss.steps <= 1 for loss in bench.update(columns)] == [False, True] * 2
    columns.valid[:] = columns.weight[:] = 0
    assert [loss.value.item() for loss in bench.update(columns)] == [0] * 4
    assert all(one.isfinite().all() for one in bench.policy.acting_tensors())


def test_ppo_stops_its_epochs_on_kl_and_can_clip_values():
    def run(*overrides):
        bench = Bench("algo=ppo", "algo.epochs=8", *overrides)
        return bench.update(bench.columns(), lr=0.01)

    assert (len(run()), len(run("algo.kl_stop=1e-6"))) == (8, 2)
    assert run("algo.value_clip=0.01")[-1].metrics["value"] > run()[-1].metrics["value"]


@pytest.mark.parametrize("sequences", [False, True])
def test_an_epoch_takes_every_row_once(sequences):
    rows = Rows.of(Bench().columns(), index=torch.arange(64).view(8, 8))
    epochs = Epochs.shuffled(rows, 1, 24, sequences, torch.Generator().manual_seed(0))
    taken = [epochs.minibatch(index).data["index"] for index in range(len(epochs.sizes))]
    assert [one.numel() for one in taken] == [24, 24, 16]
    assert sorted(torch.cat(taken, 1).flatten().tolist()) == list(range(64))
    assert not sequences or all((one.diff(dim=0) == 8).all() for one in taken)
