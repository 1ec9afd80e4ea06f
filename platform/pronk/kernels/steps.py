"""A batch as kernels read it: `[T, B]` flattened, so that step `t` of column `b` is row `t * B + b`."""

from typing import NamedTuple

import numpy as np


class Steps(NamedTuple):
    columns: int  # B
    raw: np.ndarray  # [rows, features], the observations. They have B rows more than the rest, if returns are estimated
    masks: np.ndarray  # [rows, options], or [rows, 0]
    anchor: np.ndarray  # [rows, K, M], its masked logits and so on; or [rows, 0, 0]
    valid: np.ndarray
    weight: np.ndarray
    actions: np.ndarray  # [rows, K], as floats
    log_probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    # What is worked out for each row:
    values: np.ndarray  # of every observation, as they were when the returns were estimated
    targets: np.ndarray
    advantages: np.ndarray  # before `importance`, and not yet standardised
    importance: np.ndarray
    log_ratios: np.ndarray  # log(pi / mu) for V-trace, where pi is the anchor if there is one
