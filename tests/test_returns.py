import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import needs_rllib
from pronk.returns import gae, vtrace


def random_steps(seed, steps=12, columns=3, truncation=0.15):
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randn(4, steps, columns, generator=generator, dtype=torch.float64)
    flags = torch.rand(2, steps, columns, generator=generator)
    inputs = dict(zip(("rewards", "values", "next_values"), numbers, strict=False))
    return inputs | {"terminated": flags[0] < 0.15, "truncated": flags[1] < truncation}, numbers[3]


def slow_vtrace(
    log_ratios, rewards, values, next_values, terminated, truncated, gamma, lam, rho_clip, c_clip, pg_rho_clip
):
    """The paper's sum, term by term."""
    steps, columns = rewards.shape
    ratios, targets, advantages = log_ratios.exp(), values.clone(), torch.zeros_like(values)
    for b in range(columns):
        discount = [0.0 if terminated[t, b] else gamma for t in range(steps)]
        last = [t == steps - 1 or terminated[t, b] or truncated[t, b] for t in range(steps)]
        for start in range(steps):
            trace = 1.0
            for t in range(start, steps):
                delta = rewards[t, b] + discount[t] * next_values[t, b] - values[t, b]
                targets[start, b] += trace * min(rho_clip, ratios[t, b]) * delta
                trace *= gamma * lam * min(c_clip, ratios[t, b])
                if last[t]:
                    break
        for t in range(steps):
            # Within an episode the next step's value is `next_values[t]`, and its target lies as far above it.
            ahead = next_values[t, b] + (0 if last[t] else lam * (targets[t + 1, b] - values[t + 1, b]))
            advantages[t, b] = min(pg_rho_clip, ratios[t, b]) * (rewards[t, b] + discount[t] * ahead - values[t, b])
    return targets, advantages


@given(st.integers(0, 999), st.integers(1, 20), st.floats(0.5, 1), st.floats(0, 1), st.tuples(*[st.floats(0.5, 3)] * 3))
def test_vtrace_and_gae_match_the_slow_sum(seed, steps, gamma, lam, clips):
    inputs, log_ratios = random_steps(seed, steps)
    inputs |= {"gamma": gamma, "lam": lam}
    clips = dict(zip(("rho_clip", "c_clip", "pg_rho_clip"), clips, strict=True))
    torch.testing.assert_close(
        vtrace(log_ratios=log_ratios, **inputs, **clips), slow_vtrace(log_ratios, **inputs, **clips)
    )
    on_policy = slow_vtrace(0 * log_ratios, **inputs, **dict.fromkeys(clips, 1))
    torch.testing.assert_close(gae(**inputs), on_policy)
    torch.testing.assert_close(vtrace(log_ratios=0 * log_ratios, **inputs), on_policy)


@needs_rllib
def test_both_agree_with_rllib():
    from ray.rllib.algorithms.impala.torch.vtrace_torch_v2 import vtrace_torch
    from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets

    inputs, log_ratios = random_steps(0, steps=30, truncation=0)
    inputs["terminated"][-1] = True  # RLlib's GAE does not bootstrap from beyond its arrays
    inputs["next_values"][:-1] = inputs["values"][1:]
    theirs = vtrace_torch(
        target_action_log_probs=log_ratios,
        behaviour_action_log_probs=0 * log_ratios,
        discounts=0.9 * ~inputs["terminated"],
        rewards=inputs["rewards"],
        values=inputs["values"],
        bootstrap_values=inputs["next_values"][-1],
        clip_rho_threshold=1.5,
        clip_pg_rho_threshold=2.0,
    )
    ours = vtrace(log_ratios=log_ratios, **inputs, gamma=0.9, lam=1, rho_clip=1.5, c_clip=1, pg_rho_clip=2)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5, check_dtype=False)
    column = {name: x[:, 0].double().numpy() for name, x in inputs.items()}
    targets = compute_value_targets(
        column["values"], column["rewards"], column["terminated"], column["truncated"], 0.9, 0.8
    )
    np.testing.assert_allclose(gae(**inputs, gamma=0.9, lam=0.8)[0][:, 0], targets, atol=1e-5)


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
@pytest.mark.parametrize("function", [gae, vtrace])
def test_two_episodes_in_a_rollout_get_the_targets_that_each_has_alone(function, flag):
    inputs, log_ratios = random_steps(1, steps=8)
    inputs |= {"log_ratios": log_ratios} if function is vtrace else {}
    inputs["terminated"][:] = inputs["truncated"][:] = False
    inputs[flag][3] = True
    inputs["values"][4:] += 1000
    inputs["rewards"][4:] -= 500
    whole = function(**inputs, gamma=0.9, lam=0.9)
    for part in (slice(0, 4), slice(4, 8)):
        alone = function(**{name: x[part] for name, x in inputs.items()}, gamma=0.9, lam=0.9)
        torch.testing.assert_close([x[part] for x in whole], list(alone))


def test_termination_wins_over_truncation_and_ignores_the_next_value():
    one, yes = torch.ones(1, 1), torch.ones(1, 1, dtype=torch.bool)
    common = {"rewards": one, "values": 0 * one, "truncated": yes, "gamma": 0.9, "lam": 1}
    assert gae(**common, next_values=one * torch.nan, terminated=yes)[0] == 1
    assert gae(**common, next_values=one * 10, terminated=~yes)[0] == 10


def test_a_wrong_shape_is_named():
    inputs, _ = random_steps(0)
    with pytest.raises(ValueError, match=r"next_values is \[11, 3\]"):
        gae(**inputs | {"next_values": inputs["values"][1:]}, gamma=0.9, lam=1)
