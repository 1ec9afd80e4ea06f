"""One step of acting: from raw observations to sampled actions and their log-probabilities."""

import numpy as np

from pronk.kernels.distributions import ActionSpace, lay_out, log_prob, log_softmax, sample
from pronk.kernels.jit import Int, kernel
from pronk.kernels.network import ACTOR, Network, forward, transpose, units_of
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
        transpose(network, ACTOR)
    units, rows, first, head = network.units, network.rows, network.layers[0], network.layers[-1]
    for start in range(0, len(raw), rows):
        count = min(rows, len(raw) - start)
        for j in range(count):
            standardize_row(features, raw[start + j], units_of(units, rows, first.source, first.inputs, j, j + 1))
        forward(network, ACTOR, Int(0), count)
        for j in range(count):
            row, outputs = start + j, units_of(units, rows, head.target, head.outputs, j, j + 1)
            lay_out(space, network.weights, outputs, masks[row], parameters[row])
            if len(noise):
                sample(space, parameters[row], noise[row], actions[row])
                log_softmax(space, parameters[row], scratch)
                log_probs[row] = log_prob(space, scratch, actions[row])
