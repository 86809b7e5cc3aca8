"""Advantages and returns. Rows come trajectory after trajectory, each in time order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlkit.kernels.scans import accumulate


def gae(
    batch: Mapping[str, np.ndarray], gamma: float, gae_lambda: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generalised advantage estimates and value targets, both [rows] (arXiv:1506.02438).

        delta[t]     = reward[t] + gamma * next_value[t] - value[t]
        advantage[t] = delta[t] + gamma * lambda * advantage[t + 1], unless last[t]
        target[t]    = advantage[t] + value[t]

    `next_value` is 0 after a termination, so the three kinds of end need no cases here.
    """
    value = batch["value"].astype(np.float64)
    advantage = batch["reward"] + gamma * batch["next_value"].astype(np.float64) - value
    decay = gamma * gae_lambda * ~batch["last"]
    accumulate(advantage[::-1], decay[::-1])
    return advantage, advantage + value


def standardize(values: np.ndarray) -> np.ndarray:
    """To mean 0 and deviation 1. A single value has no deviation and is left alone."""
    if len(values) < 2:
        return values
    return (values - values.mean()) / (values.std(ddof=1) + 1e-8)


def explained_variance(predicted: Any, target: Any) -> float | None:
    """1 - Var(target - predicted) / Var(target), or None if the target does not vary."""
    predicted, target = (torch.as_tensor(x).double() for x in (predicted, target))
    variance = float(target.var(correction=0))
    return 1 - float((target - predicted).var(correction=0)) / variance if variance else None
