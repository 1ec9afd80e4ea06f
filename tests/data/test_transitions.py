"""The replay buffer of transitions, against a list of all that it was given."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pronk
from cases import DEFAULTS
from helpers import SMALL, Bench, checkpoint, configure, rows, train
from pronk.data.replay.ring import Ring
from pronk.kernels.sum_tree import SumTree
from pronk.rollout import Columns
from pronk.runs.preflight.job import prepare
from pronk.store.checkpoints import Checkpoints

DQN = ["algo=dqn", *SMALL, "pipeline.warmup=128", "model.hidden=[16]"]
STACKED = "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:4}]"


def rollout(rng, length, width, first_id, memory=0, ends=0.2):
    """Each observation is a number of its own. `stack` has an episode's last three, newest last."""
    ids = first_id + np.arange((length + 1) * width).reshape(width, -1).T.astype(np.float32)
    terminated, truncated, valid = np.zeros((3, length, width), bool)
    stack, ended = np.repeat(ids[..., None, None], 3, -1).repeat(2, -2), np.zeros(width, bool)
    for t in range(length):
        valid[t] = ~ended
        terminated[t], truncated[t] = (rng.random((2, width)) < ends) & valid[t]
        stack[t + 1, valid[t], :, :2] = stack[t, valid[t], :, 1:]
        ended = terminated[t] | truncated[t]
    return Columns(
        obs={"id": ids, "stack": stack},
        starts=np.vstack([np.zeros(width, bool), ~valid]),
        actions=rng.integers(9, size=(length, width, 1)),
        rewards=(rng.normal(size=valid.shape) * valid).astype(np.float32),
        log_probs=np.zeros(valid.shape, np.float32),
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        weight=valid.astype(np.float32),
        state=ids[:1, :, None].repeat(memory, -1),
    )


def slow_target(own, t, n, gamma):
    """Of one column, where an observation's value is its number."""
    target = 0.0
    for k in range(n):
        target += gamma**k * own.rewards[t + k]
        if own.terminated[t + k]:
            return target
        if own.truncated[t + k] or t + k + 1 == len(own.valid):
            break
    return target + gamma ** (k + 1) * own.obs["id"][t + k + 1]


def filled(seed, length, width, capacity, adds, **keys):
    rng = np.random.default_rng(seed)
    given = [rollout(rng, length, width, index * (length + 1) * width, **keys) for index in range(adds)]
    ring = Ring(given[0], capacity, {"stack": -1})
    for one in given:
        ring.add(one)
    return ring, [one.map(lambda x, b=b: x[:, b]) for one in given for b in range(width)], rng


@given(
    st.integers(0, 999), st.integers(1, 7), st.integers(1, 4), st.integers(1, 90), st.integers(1, 9), st.integers(1, 5)
)
def test_targets_equal_a_slow_reference_at_every_kind_of_end_and_across_the_wrap(
    seed, length, width, capacity, adds, n
):
    ring, columns, rng = filled(seed, length, width, capacity, adds)
    windows = ring.draw(3000, n, 0, rng)[0].map(torch.from_numpy)
    algorithm = object.__new__(pronk.Dqn)
    algorithm.settings = dataclasses.replace(DEFAULTS["dqn"].algo, gamma=0.9, n_step=n)
    algorithm.policy = type("Policy", (), {"recurrent": False})
    steps = algorithm.transitions(windows)
    targets, drawn = steps.targets(steps.later.obs["id"])[0], {}
    for index, number in enumerate(steps.rows.obs["id"][0].tolist()):
        drawn[divmod(int(number), length + 1)] = index
    assert ring.held == min(len(columns), max(capacity // length, width))
    newest = range(len(columns) - ring.held, len(columns))
    assert drawn.keys() == {(slot, t) for slot in newest for t in np.flatnonzero(columns[slot].valid)}
    for (slot, t), index in drawn.items():
        assert targets[index] == pytest.approx(slow_target(columns[slot], t, n, 0.9), rel=1e-5, abs=1e-5)
        assert steps.rows.data["actions"][0, index] == columns[slot].actions[t, 0]
        assert steps.rows.obs["stack"][0, index].tolist() == columns[slot].obs["stack"][t].tolist()
        later = int(steps.later.obs["id"][0, index]) % (length + 1)
        assert steps.later.obs["stack"][0, index].tolist() == columns[slot].obs["stack"][later].tolist()


@given(st.integers(0, 999), st.integers(1, 7), st.integers(1, 9))
def test_with_memory_a_window_is_a_whole_sequence_with_its_state_and_a_target_for_each_step(seed, length, n):
    ring, columns, rng = filled(seed, length, 3, 40, 5, memory=2)
    windows = ring.draw(20, n, 0, rng)[0]
    outcomes = {
        name: torch.from_numpy(getattr(windows, name)) for name in ("rewards", "terminated", "truncated", "valid")
    }
    sums, discounts, ahead = pronk.returns.n_step(**outcomes, gamma=0.9, n=n)
    targets = sums + discounts * torch.from_numpy(windows.obs["id"]).gather(0, ahead)
    for b in range(20):
        own = columns[int(windows.obs["id"][0, b]) // (length + 1)]
        windows.map(lambda drawn, stored, b=b: np.testing.assert_array_equal(drawn[:, b], stored), own)
        for t in np.flatnonzero(own.valid):
            assert targets[t, b] == pytest.approx(slow_target(own, t, n, 0.9), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("size", [1, 8, 9, 700])
def test_a_sum_tree_draws_in_proportion_and_never_a_zero(size):
    rng, tree = np.random.default_rng(size), SumTree(size)
    tree.set(np.arange(size), 1e9 * rng.random(size))
    values = rng.random(size) * (rng.random(size) < 0.7) + (np.arange(size) == size - 1)
    tree.set(np.arange(size), values)
    counts, expected = np.bincount(tree.draw(200_000, rng), minlength=size), 200_000 * values / values.sum()
    assert tree.total == pytest.approx(values.sum()) and (abs(counts - expected) <= 5 * expected**0.5).all()


def test_draws_follow_the_errors_with_weights_that_undo_that_and_new_rows_come_first():
    ring, _, rng = filled(0, 2, 2, 8, 1, ends=0)
    first = np.unique(ring.draw(99, 1, 0, rng)[1])
    ring.set_errors(first, np.array([1.0, 4, 9, 16]), 0.5)
    ring.add(rollout(rng, 2, 2, 6, ends=0))
    windows, drawn = ring.draw(100_000, 1, 0.5, rng)
    priorities, (_, where, counts) = np.array([1, 2, 3, 4, 4, 4, 4, 4]), np.unique(drawn, True, False, True)
    assert counts / 100_000 == pytest.approx(priorities / priorities.sum(), abs=0.005)
    assert windows.weight[0, where] == pytest.approx(priorities**-0.5, rel=1e-3)


@pytest.mark.parametrize("capacity", [30, 60, 999])
def test_a_saved_ring_keeps_its_newest_rows_and_their_priorities_in_a_ring_of_any_size(capacity):
    ring, columns, rng = filled(1, 5, 3, 60, 7, ends=0)
    windows, first = ring.draw(3000, 1, 0, rng)
    ring.set_errors(first, windows.obs["id"][0], 1)
    other = Ring(rollout(rng, 5, 3, 0), capacity, {"stack": -1})
    other.load_state_dict(ring.state_dict(), 3)
    windows = other.draw(3000, 1, 1, rng)[0]
    ids = windows.obs["id"][0]
    assert set(ids // 6) == set(range(len(columns) - min(capacity, 60) // 5, len(columns)))
    assert windows.weight[0] == pytest.approx(ids.min() / ids, rel=1e-4)
    assert (windows.obs["stack"][0, :, 0, -1] == ids).all()


@pytest.mark.parametrize("ends", [0.02, 0.3, 1])
def test_a_ring_of_stacks_holds_its_capacity_however_short_the_episodes_and_so_does_a_restored_one(ends):
    ring, columns, rng = filled(0, 8, 2, 400, 90, ends=ends)
    restored = Ring(rollout(rng, 8, 2, 0), 400, {"stack": -1})
    restored.load_state_dict(ring.state_dict(), 2)
    for one in (ring, restored):
        windows = one.draw(3000, 1, 0, rng)[0]
        slots, steps = np.divmod(windows.obs["id"][0].astype(int), 9)
        assert one.held * one.length == 400 and set(slots) == set(range(130, 180))
        given = [columns[slot].obs["stack"][t : t + 2] for slot, t in zip(slots, steps, strict=True)]
        np.testing.assert_array_equal(windows.obs["stack"], np.stack(given, 1))


def test_stacks_are_found_and_an_atari_frame_is_stored_once():
    assert prepare(configure(*DQN, STACKED)).stacked == {"default": {"obs": 0}}
    assert prepare(configure(*DQN, "env.id=toys:Shapes-v0", "env.kwargs.obs=frames")).stacked == {"default": {}}
    bench = Bench(
        "algo=dqn", "pipeline=transitions", "env=atari", "collection.num_envs=1", "collection.rollout_length=32"
    )
    (played,) = bench.rollouts()
    ring = Ring(played.columns["default"], 3200, bench.job.stacked["default"])
    ring.add(played.columns["default"])
    assert ring.nbytes < 1.2 * 32 * 84 * 84
    windows, first = ring.draw(9, 1, 0, np.random.default_rng(0))
    assert (windows.obs["obs"][1] == played.columns["default"].obs["obs"][first + 1, 0]).all()


def test_a_buffer_that_cannot_fit_is_refused_with_stacks_counted_by_the_frame():
    with pytest.raises(pronk.Refused, match=r"7,\d\d\d.\d GiB for pipeline.capacity.*Lower pipeline.capacity"):
        train("algo=dqn", "env=atari", "pipeline.capacity=1e9")


@pytest.mark.parametrize("rate", [0.01, 0.25, 3])
def test_updates_keep_their_ratio_to_the_steps_after_the_warm_up(rate):
    result = train(*DQN, f"algo.updates_per_step={rate}", "report.every_steps=1", "algo.minibatch_size=5")
    steps = sorted({row["env_steps"] for row in rows(result.run_dir)})
    assert result.updates == pytest.approx(rate * (steps[-2] - steps[0]), abs=1)
    assert result.steps["replayed"] == 5 * result.updates and result.steps["trained"] == result.env_steps


def stored(run_dir, field):
    state = checkpoint(run_dir)
    Checkpoints(run_dir).replay.fill(state)
    pieces = state["learners"][0]["replay"]["rings"]["default"]["pieces"]
    return np.concatenate([piece["data"]["rows"][field] for piece in pieces])


def test_a_users_stage_changes_the_rewards_that_are_stored():
    result = train(*DQN, "pipeline.stages=[{_target_:extensions.no_rewards,value:0}]")
    assert stored(result.run_dir, "valid").sum() == result.env_steps and not stored(result.run_dir, "rewards").any()


@pytest.mark.parametrize("saved", [True, False])
def test_a_resume_has_the_buffer_or_else_says_so_and_refills_it_first(saved, caplog):
    first = train(*DQN, "pipeline.warmup=320", *["pipeline.saved_mb=0"] * (not saved))
    more = pronk.train([f"resume={first.run_dir}", f"total_steps={first.env_steps + 200}"])
    assert ("does not hold the replay buffer" in caplog.text) != saved
    assert (more.updates > first.updates) == saved
    if saved:
        assert stored(more.run_dir, "valid").sum() == more.env_steps
    else:
        assert pronk.train([f"resume={first.run_dir}", "total_steps=1500"]).updates > first.updates


def test_a_resume_without_priorities_draws_uniformly():
    first = train(*DQN, "pipeline.prioritized=true")

    def priorities():
        return checkpoint(first.run_dir)["learners"][0]["replay"]["rings"]["default"]["priorities"].unique().tolist()

    assert len(priorities()) > 2
    pronk.train([f"resume={first.run_dir}", "total_steps=800", "pipeline.prioritized=false"])
    assert priorities() == [0, 1]


@pytest.mark.parametrize("backend", ["compiled", pytest.param("torch", marks=pytest.mark.full)])
def test_a_removed_policys_rows_go_on_getting_priorities_from_its_successor(backend):
    pair = ["env.factory=games:Together", "policies.mapping={left:a,right:b}", f"engine.backend={backend}"]
    removed = "policies.events=[{step:64,policy:b,action:remove,successor:a}]"
    run_dir = train(*DQN, *pair, removed, "pipeline.prioritized=true", "algo.updates_per_step=1").run_dir
    for ring in checkpoint(run_dir)["learners"][0]["replay"]["rings"].values():
        assert len(ring["priorities"][:, 24:].unique()) > 3  # of rows that came after the removal
