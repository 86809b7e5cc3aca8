"""Logged episodes in memory, as the rows that a replay buffer would store."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.memory import format_bytes

FEWEST_HELD_OUT = 5
"""With fewer held-out episodes than this, no interval could be given, so none is held out."""
_BYTES_BESIDE_A_ROW = 48  # its reward, age and flags, and the indices that order and draw rows


@dataclass
class Logs:
    """Episode after episode, with row r + 1 holding the observation that step r led to.

    An episode's last row is a step only if it terminated. Otherwise nothing says where it led.
    """

    env: EnvInfo
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    has_action: np.ndarray
    """False for a row that holds only an episode's final observation."""
    lengths: np.ndarray
    """The rows of each episode."""
    propensity: np.ndarray | None = None
    left_out: list[str] = field(default_factory=list)
    """In words, what the files had and this does not."""
    obs_columns: list[str] = field(default_factory=list)
    action_columns: list[str] = field(default_factory=list)
    """The columns' names as a table spelt them, in the order in which they were read."""
    cuts: list[str] = field(default_factory=list)
    """In words, where episodes were cut because their rows were not successive."""
    filled: list[str] = field(default_factory=list)
    """In words, the empty cells that were given a value."""

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def age(self) -> np.ndarray:
        return (np.arange(len(self.reward)) - self.starts.repeat(self.lengths)).astype(np.int32)

    @cached_property
    def is_step(self) -> np.ndarray:
        is_step, last = np.ones(len(self.reward), bool), self.starts + self.lengths - 1
        is_step[last] = self.terminated[last]
        return is_step

    @cached_property
    def fingerprint(self) -> str:
        """It depends on the steps, and not on how their files were saved."""
        digest = hashlib.sha1(usedforsecurity=False)
        for array in (self.obs, self.action, self.reward, self.terminated, self.lengths):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    @property
    def nbytes(self) -> int:
        return self.obs.nbytes + self.action.nbytes + _BYTES_BESIDE_A_ROW * len(self.reward)

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        discounted = self.reward if gamma == 1 else self.reward * gamma ** self.age.astype(float)
        return np.add.reduceat(discounted, self.starts, dtype=float)

    def held_out(self, share: float) -> np.ndarray:
        """Return a mask of the episodes. It is the same for every run, whatever its seed."""
        count = round(share * len(self.lengths))
        order = np.random.default_rng(0).permutation(len(self.lengths))
        return order < (count if count >= FEWEST_HELD_OUT else 0)

    def steps_of(self, episodes: np.ndarray) -> np.ndarray:
        """Return the rows that are steps of the episodes in this mask."""
        return np.flatnonzero(self.is_step & episodes.repeat(self.lengths))

    def at_most(self, rows: int, episodes: np.ndarray) -> "Logs":
        """Return a copy with the episodes in this mask, or with a random part of too many."""
        order = np.random.default_rng(0).permutation(np.flatnonzero(episodes))
        fitting = np.count_nonzero(self.lengths[order].cumsum() <= rows)
        return self.only(np.isin(np.arange(len(episodes)), order[: max(FEWEST_HELD_OUT, fitting)]))

    def only(self, episodes: np.ndarray) -> "Logs":
        """Return a copy with the episodes in this mask."""
        rows = episodes.repeat(self.lengths)
        columns = self.obs, self.action, self.reward, self.terminated, self.has_action
        propensity = None if self.propensity is None else self.propensity[rows]
        obs, action, reward, terminated, has_action = (column[rows] for column in columns)
        lengths = self.lengths[episodes]
        return Logs(self.env, obs, action, reward, terminated, has_action, lengths, propensity)


def normalizes(config: Config) -> bool:
    """Return whether observations will be standardised, so that their last digits can matter."""
    return bool(config.env.normalize_obs) or "env.normalize_obs" in config.unset


def require_room(setting: str, rows: int, row_bytes: int, available: int) -> None:
    if (needed := rows * (row_bytes + _BYTES_BESIDE_A_ROW)) > available:
        raise ConfigError(
            f"{setting} has about {rows:,} rows, which need {format_bytes(needed)} of "
            f"memory, and the machine has {format_bytes(available)}. Use fewer rows or columns."
        )


def cut_into_pieces(lengths: np.ndarray, horizon: int) -> np.ndarray:
    """Return the rows of pieces with at most `horizon` steps.

    The row at which one piece ends is repeated as the first of the next.
    """
    counts = np.maximum(1, -(-(lengths - 1) // horizon))
    episode = np.arange(len(lengths)).repeat(counts)
    skipped = horizon * (np.arange(len(episode)) - (counts.cumsum() - counts)[episode])
    pieces = np.minimum(horizon + 1, lengths[episode] - skipped)
    firsts = (lengths.cumsum() - lengths)[episode] + skipped
    return np.arange(pieces.sum()) + (firsts - pieces.cumsum() + pieces).repeat(pieces)
