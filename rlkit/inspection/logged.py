"""Logged episodes, beside what a policy would have done at each of their steps."""

from dataclasses import dataclass

import numpy as np

from rlkit.estimation.choices import choices_of
from rlkit.estimation.intervals import Interval, mean_interval
from rlkit.inspection.games import Episode
from rlkit.inspection.inputs import Frames
from rlkit.inspection.side import INFO, MASK, REWARD, Side
from rlkit.inspection.steps import Steps, is_kept
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs

_MOST_ROWS, _MOST_VALUES, _ROWS_AT_ONCE = 100_000, 20_000_000, 1024


@dataclass(frozen=True)
class Logged:
    """The steps' actions are the logs' own."""

    steps: Steps
    chosen: np.ndarray
    """The policy's likeliest action at each step."""

    def mean_of(self, shares: np.ndarray) -> Interval:
        """Return the mean over steps of values from 0 to 1. Few episodes give NaN for its bounds.

        An episode's steps resemble each other, so the episodes are what is counted.
        """
        sums, counts = (np.bincount(self.steps.episode, x) for x in (shares, None))
        mean = float(shares.mean())
        if np.count_nonzero(counts) < FEWEST_HELD_OUT:
            return Interval(mean, np.nan, np.nan)
        terms = mean + (sums - mean * counts) / counts.mean()
        _, low, high = mean_interval(
            terms, (mean, max(0.0, float(shares.max()) - mean) or 1 - mean)
        )
        return Interval(mean, max(0.0, low), min(1.0, high))


def compare_with_logs(side: Side, logs: Logs, episodes: np.ndarray) -> Logged:
    """Use the episodes in this mask, or of large logs a random part of them."""
    logs = logs.at_most(min(_MOST_ROWS, _MOST_VALUES // logs.env.observations.features), episodes)
    rows, codec = np.flatnonzero(logs.has_action), logs.env.actions
    samples = choices_of(side.network, logs, deterministic=True).actions[0].numpy()
    chosen, actions = (side.actions.table(codec.decode(x[rows])) for x in (samples, logs.action))
    age, episode = logs.age[rows], np.arange(len(logs.lengths)).repeat(logs.lengths)[rows]
    kept = np.flatnonzero(is_kept(side.inputs, age, logs.lengths.mean()))
    pieces = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    traces = np.concatenate([side.inputs.traces(_frames(side, logs, piece)) for piece in pieces])
    played = []
    for start, length in zip(logs.starts, logs.lengths, strict=True):
        own = slice(start, start + length)
        played.append(Episode(logs.reward[own][logs.has_action[own]].tolist()))
        played[-1].end(bool(logs.terminated[own].any()), None)
    frames = _frames(side, logs, rows[kept])
    return Logged(Steps(played, episode, 0 * age, age, age, traces, actions, kept, frames), chosen)


def _frames(side: Side, logs: Logs, rows: np.ndarray) -> Frames:
    codec, stored = side.env.observations, logs.obs[rows]
    frames = {x: codec.values_of(stored, x.part) for x in side.inputs.leaves if x.part is not None}
    if codec.mask_size:
        frames[MASK] = codec.float_region(stored)[:, : codec.mask_size] != 0
    if side.takes_outcomes:
        frames[REWARD] = np.where(logs.age[rows] > 0, logs.reward[rows - 1], 0)
        frames[INFO] = np.zeros((len(rows), len(side.env.info_keys)))
    return frames
