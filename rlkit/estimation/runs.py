"""Weights for short runs of steps, where the logs seldom follow a policy for a whole episode."""

from typing import NamedTuple

import numpy as np

from rlkit.logs.logs import Logs

_LONGEST, _FEWEST_EFFECTIVE_ROWS = 8, 30


class Run(NamedTuple):
    """Weights under which the logs stand for a few steps in a row that the policy took."""

    of_last_step: np.ndarray
    of_next_state: np.ndarray
    effective_share: float
    """How many evenly weighted rows would say as much, as a share of all."""


def runs_of(logs: Logs, ratios: np.ndarray) -> list[Run]:
    """Return runs of one step, of two and so on, while enough rows are left.

    `ratios` says how much likelier the policy is than the logs to take each logged action.
    """
    runs, acted = list[Run](), logs.has_action
    weights = ratios * acted
    while len(runs) < _LONGEST:
        effective = float(weights.sum() ** 2 / (weights @ weights or 1))
        if effective < _FEWEST_EFFECTIVE_ROWS:
            break
        following = np.where(logs.age > 0, np.roll(weights, 1), 1) * acted
        runs.append(Run(weights, following, effective / acted.sum()))
        weights = following * ratios
    return runs
