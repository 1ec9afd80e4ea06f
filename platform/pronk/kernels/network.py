"""An MLP's forward and backward passes, over a table of its layers and one flat array of its weights."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.activations import SILU, activate, through_activation
from pronk.kernels.jit import Int, part, pasted
from pronk.kernels.matrix import LANES, address, product

CHUNK = 64  # rows at a time, whose units stay in the nearest cache
ACTOR, CRITIC = 0, 1  # the towers

LAYER = np.dtype(
    [
        ("tower", "i8"),
        ("hidden", "i8"),  # 1 if an activation follows it; 0 for a head
        ("first", "i8"),  # 1 if it reads the tower's features
        ("inputs", "i8"),
        ("outputs", "i8"),
        ("weight", "i8"),  # where its `[outputs, inputs]` begin in the flat weights
        ("bias", "i8"),
        ("source", "i8"),  # the units that it reads, and those that it writes, as `units_of` takes them
        ("target", "i8"),
    ]
)


class Network(NamedTuple):
    layers: np.ndarray  # of LAYER. A tower's hidden layers come in order, and then its heads
    activation: int
    weights: np.ndarray
    transposed: np.ndarray  # each layer's `[inputs, outputs]`, at its place in `weights`
    rows: int  # that `units` has room for
    units: np.ndarray  # the features and every layer's outputs, each a block `[rows, width]`
    slopes: np.ndarray  # laid out as `units`, for an activation that needs them
    one: np.ndarray  # a product with it sums rows


def aligned(*shape: int) -> np.ndarray:
    """Float32 zeros that begin a cache line. A vector that straddles two takes twice as long to load."""
    size = math.prod(shape)
    padded = np.zeros(size + LANES, np.float32)
    return padded[-padded.ctypes.data // 4 % LANES :][:size].reshape(shape)


def width_of(layers: np.ndarray) -> int:
    return int((layers["target"] + layers["outputs"]).max())


def make_network(layers: np.ndarray, activation: int, weights: np.ndarray, rows: int) -> Network:
    rows = -(-rows // LANES) * LANES
    units = aligned(rows * width_of(layers))
    slopes = aligned(len(units)) if activation == SILU else units
    return Network(layers, activation, weights, aligned(len(weights)), rows, units, slopes, np.ones(1, np.float32))


@pasted
def units_of(units: np.ndarray, rows: int, block: int, width: int, start: int, stop: int) -> np.ndarray:
    """Some rows of a block, flat. `block` is the summed width of those before it, and each has `rows` rows."""
    return units[block * rows + start * width : block * rows + stop * width]


@pasted
def outputs_of(network: Network, index: int, start: int, stop: int) -> np.ndarray:
    layer = network.layers[index]
    return units_of(network.units, network.rows, layer.target, layer.outputs, start, stop)


@part
def transpose(network: Network, tower: int) -> None:
    """Call it whenever the tower's weights have changed."""
    for layer in network.layers:
        if layer.tower == tower:
            source, target = network.weights[layer.weight :], network.transposed[layer.weight :]
            inputs, outputs = np.uint64(layer.inputs), np.uint64(layer.outputs)  # unsigned indices need no wrapping
            for block in range(0, layer.outputs, 8):  # more rows than a cache set holds would evict each other
                start, stop = np.uint64(block), np.uint64(min(block + 8, layer.outputs))
                for i in range(inputs):
                    for o in range(start, stop):
                        target[i * outputs + o] = source[o * inputs + i]


@part
def forward(network: Network, tower: int, start: int, stop: int) -> None:
    """From those rows of the tower's features to the same rows of its heads."""
    units, rows = network.units, network.rows
    for low in range(start, stop, CHUNK):
        high = min(low + CHUNK, stop)
        for layer in network.layers:
            if layer.tower == tower:
                x = units_of(units, rows, layer.source, layer.inputs, low, high)
                y = units_of(units, rows, layer.target, layer.outputs, low, high)
                product(
                    (high - low, layer.outputs, layer.inputs),
                    address(y, 0),
                    (address(x, 0), layer.inputs, 1),
                    address(network.transposed, layer.weight),
                    (address(network.weights, layer.bias), 0),
                )
                if layer.hidden:
                    slopes = units_of(network.slopes, rows, layer.target, layer.outputs, low, high)
                    activate(network.activation, y, slopes)


@part
def backward(
    network: Network, tower: int, start: int, stop: int, detached: int, scratch: np.ndarray, gradient: np.ndarray
) -> None:
    """Write the gradient of the tower's weights, once each head's outputs have been replaced by their own gradient.

    The layer numbered `detached` passes nothing down. `scratch` is laid out as `units`, with CHUNK rows. With an empty
    `gradient`, a tower of one head has its features replaced by their gradient instead.
    """
    units, rows = network.units, network.rows
    for low in range(start, stop, CHUNK):
        high, written = min(low + CHUNK, stop), -1
        count = high - low
        for index in range(len(network.layers) - 1, -1, -1):
            layer = network.layers[index]
            if layer.tower != tower:
                continue
            inputs, outputs = layer.inputs, layer.outputs
            errors = units_of(units, rows, layer.target, outputs, low, high)
            if layer.hidden:
                y, errors = errors, units_of(scratch, CHUNK, layer.target, outputs, 0, count)
                slopes = units_of(network.slopes, rows, layer.target, outputs, low, high)
                through_activation(network.activation, errors, y, slopes)
            x, d = address(units_of(units, rows, layer.source, inputs, low, high), 0), address(errors, 0)
            weight, bias, adds = address(gradient, layer.weight), address(gradient, layer.bias), low > start
            if len(gradient):
                product((outputs, inputs, count), weight, (d, 1, outputs), x, (weight * adds, inputs))
                product((1, outputs, count), bias, (address(network.one, 0), 0, 0), d, (bias * adds, outputs))
            elif layer.first:
                weights = address(network.weights, layer.weight)
                product((count, inputs, outputs), x, (d, outputs, 1), weights, (Int(0), inputs))
            if not layer.first and index != detached:
                below = address(scratch, layer.source * CHUNK)
                so_far = below * (written == layer.source)  # heads share their source
                weights = address(network.weights, layer.weight)
                product((count, inputs, outputs), below, (d, outputs, 1), weights, (so_far, inputs))
                written = layer.source
