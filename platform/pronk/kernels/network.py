"""A plain MLP's forward pass, over a table of its layers and one flat array of its weights. It needs no torch."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.activations import activate
from pronk.kernels.jit import in_caller, part
from pronk.kernels.matrix import LANES, address, product

ROWS = 64  # at a time, whose units stay in the nearest cache

LAYER = np.dtype(
    [
        ("inputs", "i8"),
        ("outputs", "i8"),
        ("weight", "i8"),  # where its `[outputs, inputs]` begin in the flat weights
        ("bias", "i8"),
        ("source", "i8"),  # the units that it reads, and those that it writes, as `units_of` takes them
        ("target", "i8"),
    ]
)


class Network(NamedTuple):
    layers: np.ndarray  # of LAYER. An activation follows each but the last
    activation: int
    weights: np.ndarray
    transposed: np.ndarray  # each layer's `[inputs, outputs]`, at its place in `weights`
    units: np.ndarray  # the features and every layer's outputs, each a block `[ROWS, width]`


def aligned(*shape: int) -> np.ndarray:
    """Float32 zeros that begin a cache line. A vector that straddles two takes twice as long to load."""
    size = math.prod(shape)
    padded = np.zeros(size + LANES, np.float32)
    return padded[-padded.ctypes.data // 4 % LANES :][:size].reshape(shape)


@in_caller
def units_of(units: np.ndarray, block: int, width: int, start: int, stop: int) -> np.ndarray:
    """Some rows of a block, flat. `block` is the summed width of those before it."""
    return units[block * ROWS + start * width : block * ROWS + stop * width]


@part
def transpose(network: Network) -> None:
    """Call it whenever the weights have changed."""
    for layer in network.layers:
        source = network.weights[layer.weight :]
        target = network.transposed[layer.weight :]
        inputs = np.uint64(layer.inputs)  # unsigned indices need no wrapping
        outputs = np.uint64(layer.outputs)
        for block in range(0, layer.outputs, 8):  # more rows than a cache set holds would evict each other
            for i in range(inputs):
                for o in range(np.uint64(block), np.uint64(min(block + 8, layer.outputs))):
                    target[i * outputs + o] = source[o * inputs + i]


@part
def forward(network: Network, rows: int) -> None:
    """From so many rows of the features to the same rows of the last layer."""
    for index, layer in enumerate(network.layers):
        x = units_of(network.units, layer.source, layer.inputs, 0, rows)
        y = units_of(network.units, layer.target, layer.outputs, 0, rows)
        product(
            (rows, layer.outputs, layer.inputs),
            (address(y, 0), layer.outputs),
            (address(x, 0), layer.inputs, 1),
            (address(network.transposed, layer.weight), layer.outputs),
            (address(network.weights, layer.bias), 0),
            0,
        )
        if index < len(network.layers) - 1:
            activate(network.activation, y)
