"""The schemes' arithmetic, with each learner a thread that talks to the others through real gloo."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from helpers import ALGOS, Bench
from pronk.backends.flat_parameters import FlatParameters
from pronk.backends.optimizer import Layout, Optimizer, StepSettings
from pronk.learners.schemes.allreduce import AllReduce
from pronk.learners.schemes.collectives import Collectives, join_store, open_store
from pronk.learners.schemes.compression import Compressor, decode, padded
from pronk.learners.schemes.ps_sync import PsSync

SCHEMES = {"allreduce": AllReduce, "ps_sync": PsSync}
WHOLE_BATCH = ["algo.minibatch_size=4096", "algo.epochs=3", "algo.kl_stop=0.5"]
SETTINGS = {
    "impala": ["algo.standardize_advantages=true"],
    "appo": ["algo.standardize_advantages=true", "algo.target_period=2", "algo.kl_coeff=1", "algo.kl_target=1e-4"],
    "ppo": WHOLE_BATCH,
    "ppg": [*WHOLE_BATCH, "algo.policy_iterations=2", "algo.aux_minibatch_size=4096"],
}


def connected(scheme, count, compress=False):
    def attend(rank):
        return SCHEMES[scheme](
            Collectives(join_store(address), rank, count, "127.0.0.1", torch.device("cpu")), compress
        )

    with open_store("127.0.0.1") as address:
        return together(attend, range(count))


def together(function, *arguments):
    with ThreadPoolExecutor(len(arguments[0])) as pool:
        return list(pool.map(function, *arguments))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("algo", ALGOS)
def test_two_learners_on_halves_make_the_update_of_one_on_the_whole(algo, scheme):
    job = [f"algo={algo}", *SETTINGS[algo]]
    one, pair = Bench(*job), [Bench(*job, scheme=each) for each in connected(scheme, 2)]
    start = one.scheme.flat["default"].weights.clone()
    for seed in range(3):
        columns = one.columns(seed)
        columns.valid[3:, :3] = columns.weight[3:, :3] = 0
        halves = [columns.map(lambda x, part=part: x[:, part].clone()) for part in (slice(0, 4), slice(4, 8))]
        assert halves[0].valid.sum() < halves[1].valid.sum()
        one.update(columns)
        together(Bench.update, pair, halves)
        expected, first, second = (bench.scheme.flat["default"].weights for bench in (one, *pair))
        assert torch.equal(first, second)
        torch.testing.assert_close(first, expected, atol=2e-5, rtol=0)
    assert (expected - start).abs().max() > 1e-3
    assert algo != "ppg" or pair[1].algorithm.aux_phases == 1


def adam_of(weights):
    return Optimizer(weights, [Layout(weights.shape, (1,), 0, 0)], {"main": [0]}, "adam")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_compression_cuts_the_bytes_and_keeps_three_learners_identical(scheme):
    gradients = torch.randn(3, 5000, generator=torch.Generator().manual_seed(0))

    def step(own, gradient):
        with closing(own):
            weights = torch.zeros(5000)
            own.flat["p"] = adam_of(weights)
            # With a large epsilon, Adam's first step is proportional to the gradient.
            own.step("p", gradient.clone(), torch.tensor(1), StepSettings("main", 1e4, 0, 0, 1e4, None))
            return -weights.detach(), own.metrics()["gradient_bytes"]

    (exact, plain), *_ = together(step, connected(scheme, 3), gradients)
    results = together(step, connected(scheme, 3, compress=True), gradients)
    torch.testing.assert_close(exact, gradients.mean(0), atol=1e-3, rtol=0)
    for weights, size in results:
        assert torch.equal(weights, results[0][0]) and size < plain / 3
        torch.testing.assert_close(weights, exact, atol=0.03, rtol=0)


def test_error_feedback_sends_in_the_end_what_rounding_lost():
    gradient, compressor = padded(torch.tensor([100.0, 0.01, -0.02])), Compressor()
    sent = torch.cat([decode(compressor.encode("s", gradient)) for _ in range(1000)])
    assert sent[0, 1] == 0
    np.testing.assert_allclose(sent.mean(0)[:3], [100, 0.01, -0.02], atol=1e-3)


def test_the_flat_optimiser_is_torchs_adam_with_clipping():
    ours, theirs = (Bench("env.id=toys:Shapes-v0", "env.kwargs.obs=grid") for _ in range(2))
    flat = FlatParameters(ours.algorithm)
    adam = torch.optim.Adam(theirs.algorithm.parameters(), 1e-2, (0.5, 0.9), 1e-3)
    for columns in map(ours.columns, range(3)):
        flat.step(flat.backward(next(ours.algorithm.losses(columns))), StepSettings("main", 1e-2, 0.5, 0.9, 1e-3, 0.1))
        adam.zero_grad()
        next(theirs.algorithm.losses(columns)).value.backward()
        assert torch.nn.utils.clip_grad_norm_(theirs.algorithm.parameters(), 0.1) > 0.1
        adam.step()
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), atol=1e-4, rtol=0)
    assert ours.policy.actor.encoder.branches[0][0].weight.is_contiguous(memory_format=torch.channels_last)


def test_the_moments_of_a_dead_weight_end_at_zero_and_not_as_denormals():
    optimizer, settings = adam_of(torch.ones(2)), StepSettings("main", 1e-3, 0.9, 0.9, 1e-5, None)
    for step in range(1_024):
        optimizer.step(torch.tensor([step == 0, 1e-12]), settings)
    for moment in ("first", "second"):
        dead, faint = optimizer.moments["main"][moment].tolist()
        assert dead == 0 < faint
