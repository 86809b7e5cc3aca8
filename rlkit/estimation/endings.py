"""How many steps each logged episode would have been given, had it not terminated."""

import numpy as np

from rlkit.logs.logs import Logs


def steps_allowed(logs: Logs) -> np.ndarray:
    """Return, for each episode, the step after which a time limit or a gap cuts it.

    A policy that is estimated gets as many. An episode that terminated hides its limit, so one is
    drawn from the Kaplan-Meier estimate of the limits. Giving each of those the longest would tell
    the fit in advance which episodes terminate. Nothing is known past the longest episode.
    """
    steps = np.add.reduceat(logs.has_action, logs.starts)
    terminated = logs.terminated[logs.starts + logs.lengths - 1]
    cut = np.bincount(steps, ~terminated)
    at_risk = len(steps) - np.bincount(steps).cumsum() + cut
    uncut = (1 - cut / at_risk.clip(min=1)).cumprod()
    uncut[-1] = 0
    draws = uncut[steps - 1] * np.random.default_rng(0).random(len(steps))
    return np.where(terminated, np.searchsorted(-uncut, -draws), steps)
