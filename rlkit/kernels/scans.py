"""The recurrence behind returns and advantages."""

import numpy as np

from rlkit.kernels.jit import kernel


@kernel
def accumulate(values: np.ndarray, decays: np.ndarray) -> None:
    """In place, `values[t] += decays[t] * values[t - 1]`. Pass reversed views to go backwards."""
    for t in range(1, len(values)):
        values[t] += decays[t] * values[t - 1]
