import numpy as np
import pytest
import torch
from gymnasium import spaces

import pronk
from helpers import configure, quick
from pronk.agents.blueprint import plan
from pronk.agents.observations import ObservationNormalizer
from pronk.agents.parts.images import channel_warnings
from pronk.envs.spaces import describe


def planned(shape, dtype, *overrides):
    space = spaces.Box(0, 255 if dtype == "uint8" else 1, shape, dtype)
    described = describe(space, spaces.Discrete(2), "env", "action_mask", False)
    config = configure(*overrides)
    return plan(config.model, described, pronk.Algorithm.make_heads(None), config.algo)


@pytest.mark.parametrize(
    ("shape", "dtype", "overrides", "encoder", "read_as", "doubted"),
    [
        ((4, 3, 48, 48), "uint8", "", "nature_cnn", (12, 48, 48), False),
        ((4, 48, 40, 3), "float32", "", "nature_cnn", (12, 48, 40), False),
        ((4, 5, 5, 7), "float32", "", "grid_cnn", (28, 5, 5), False),
        ((48, 48), "float32", "", "nature_cnn", (1, 48, 48), False),
        ((3, 32, 400), "uint8", "", "grid_cnn", (3, 32, 400), False),
        ((8, 8, 111), "bool", "", "grid_cnn", (111, 8, 8), False),
        ((6, 7, 20), "float32", "", "grid_cnn", (20, 6, 7), True),
        ((20, 6, 7), "float32", "", "grid_cnn", (20, 6, 7), True),
        ((2, 6, 7), "int8", "", "grid_cnn", (2, 6, 7), True),
        ((5, 5, 5), "float32", "", "grid_cnn", (5, 5, 5), True),
        ((6, 7, 20), "float32", "model.channels=first", "grid_cnn", (6, 7, 20), True),
        ((6, 7), "int8", "", "mlp", (42,), False),
        ((6, 7), "int8", "model=grid_cnn", "grid_cnn", (1, 6, 7), False),
        ((48, 48), "float32", "model=mlp", "mlp", (2304,), False),
    ],
)
def test_an_array_is_read_as_it_should_be(shape, dtype, overrides, encoder, read_as, doubted):
    blueprint = planned(shape, dtype, *overrides.split())
    assert (blueprint.encoder, blueprint.spaces.inputs[0].encoded_shape) == (encoder, read_as)
    assert bool(list(channel_warnings(blueprint.spaces))) == doubted


@pytest.mark.parametrize("channels_first", [True, False])
def test_each_colour_of_each_frame_is_a_channel(channels_first):
    frames = torch.randint(256, (2, 3, 40, 36), dtype=torch.uint8)
    given = frames if channels_first else frames.permute(0, 2, 3, 1)
    prepared = ObservationNormalizer(planned(tuple(given.shape), "uint8"))({"obs": given[None, None]})["obs"]
    np.testing.assert_allclose(prepared[0], frames.flatten(0, 1) / 255, rtol=1e-6)


def test_a_guess_is_told_and_a_choice_is_kept(caplog):
    board = ["env.id=toys:Shapes-v0", "env.kwargs.obs=board", "total_steps=64"]
    run_dir = quick(*board, "model.channels=first").run_dir
    assert not caplog.text and pronk.load_policy(run_dir).blueprint.spaces.inputs[0].encoded_shape == (6, 7, 20)
    quick(*board)
    assert "read as 20 channels of 6x7" in caplog.text and "model.channels=first" in caplog.text


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_pixels_can_be_standardised_by_channel(model):
    job = ["env.id=toys:Shapes-v0", "env.kwargs.obs=channels_last", f"model={model}", "total_steps=128"]
    inputs = pronk.load_policy(quick(*job, "model.standardize_pixels=true").run_dir).network.inputs
    seen = inputs({"obs": torch.randint(256, (1, 9, 40, 36, 3), dtype=torch.uint8)})["obs"]
    assert inputs.mean.tolist() == pytest.approx([127.5] * 3, abs=1)
    assert (seen.mean().item(), seen.std().item()) == pytest.approx((0, 1), abs=0.03)
