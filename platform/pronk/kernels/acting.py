"""One step of acting: from raw observations to sampled actions and their log-probabilities."""

import numpy as np

from pronk.kernels.distributions import ActionSpace, lay_out, log_prob, log_softmax, sample
from pronk.kernels.jit import inlined, kernel
from pronk.kernels.network import ROWS, Network, forward, transpose, units_of
from pronk.kernels.normalizers import Features, standardize_row


@kernel
def act(
    network: Network,
    features: Features,
    space: ActionSpace,
    scratch: np.ndarray,
    new_weights: bool,
    raw: np.ndarray,
    masks: np.ndarray,
    noise: np.ndarray,
    parameters: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fills the last three arrays, or `parameters` alone if `noise` is empty. The last layer is the acting head."""
    if new_weights:
        transpose(network)
    units = network.units
    first = network.layers[0]
    head = network.layers[-1]
    for start in range(0, len(raw), ROWS):
        count = min(ROWS, len(raw) - start)
        for j in range(count):
            standardize_row(features, raw[start + j], units_of(units, first.source, first.inputs, j, j + 1))
        forward(network, count)
        for j in range(count):
            row = start + j
            outputs = units_of(units, head.target, head.outputs, j, j + 1)
            lay_out(space, network.weights, outputs, masks[row], parameters[row])
            if len(noise):
                log_probs[row] = _choose(space, scratch, parameters[row], noise[row], actions[row])


@inlined
def _choose(
    space: ActionSpace, scratch: np.ndarray, parameters: np.ndarray, noise: np.ndarray, action: np.ndarray
) -> float:
    sample(space, parameters, noise, action)
    log_softmax(space, parameters, scratch)
    return log_prob(space, scratch, action)


@kernel
def choose(
    space: ActionSpace,
    scratch: np.ndarray,
    parameters: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fills the last two arrays, from `parameters` that some other network has given."""
    for row in range(len(actions)):
        log_probs[row] = _choose(space, scratch, parameters[row], noise[row], actions[row])
