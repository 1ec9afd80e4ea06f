"""Add up each env's episode so far, and list the episodes that end."""

import numpy as np

from pronk.kernels.jit import kernel


@kernel
def add_up(steps: np.ndarray, ends: np.ndarray, running: np.ndarray, envs: np.ndarray, ended: np.ndarray) -> None:
    """Add `steps`, `[figures, T, envs]`, to `running`. At each end, move the sums to the next row of `ended`."""
    count = 0
    for t in range(ends.shape[0]):
        for env in range(ends.shape[1]):
            for figure in range(len(steps)):
                running[env, figure] += steps[figure, t, env]
            if ends[t, env]:
                envs[count] = env
                for figure in range(len(steps)):
                    ended[count, figure] = running[env, figure]
                    running[env, figure] = 0
                count += 1
