"""The columns of a recording, and the table that some of its steps make."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import at, leaf_name, leaves
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.logs.csv_file import as_text
from rlkit.logs.record_episodes import Piece


def column_names(env: EnvInfo) -> dict[str, list[str]]:
    """Return the columns that hold the observation, the action mask and the action."""
    codec = env.observations
    return {
        "obs": [x for path, part in leaves(codec.tree) for x in _names("obs", path, part.space)],
        MASK_KEY: [f"{MASK_KEY}_{index}" for index in range(codec.mask_size)],
        "action": [x for at, part in env.actions.leaves for x in _names("action", at, part.space)],
    }


class RecordColumns:
    """Lays steps out as the table that `data.path` reads."""

    def __init__(self, env: EnvInfo, prefix: str, has_propensities: bool, is_csv: bool) -> None:
        """Each episode's id is the `prefix` and then its number."""
        self._env, self._prefix, self._is_csv = env, prefix, is_csv
        self._has_propensities = has_propensities
        self.names = ["episode", "step", *(x for own in column_names(env).values() for x in own)]
        self.names += ["reward", *["propensity"] * has_propensities, "terminated", "truncated"]

    def outcomes(self, action: Any, reward: Any, propensity: Any) -> np.ndarray:
        """Return a piece's `outcomes`, from a batched action as the env takes it."""
        parts = [
            np.reshape(at(action, path), (len(reward), math.prod(part.space.shape)))
            for path, part in self._env.actions.leaves
        ]
        return np.column_stack([*parts, reward, propensity]).astype(np.float64)

    def table(self, pieces: Sequence[Piece]) -> pyarrow.Table:
        counts = np.array([len(piece.obs) for piece in pieces])
        ends, codec = counts.cumsum(), self._env.observations
        ids = pyarrow.array([f"{self._prefix}{piece.episode}" for piece in pieces])
        firsts = np.array([piece.first_step for piece in pieces])
        columns = [ids.take(np.arange(len(pieces)).repeat(counts))]
        columns.append(np.arange(ends[-1]) + (firsts - ends + counts).repeat(counts))
        obs = np.concatenate([piece.obs for piece in pieces])
        for path, part in leaves(codec.tree):
            columns += self._arrays(leaf_name("obs", path), codec.values_of(obs, part))
        if codec.mask_size:
            columns += self._arrays(MASK_KEY, codec.float_region(obs)[:, : codec.mask_size] != 0)
        columns += self._outcome_arrays(pieces, counts)
        for flag in ("terminated", "truncated"):
            columns.append(np.zeros(ends[-1], np.int8))
            columns[-1][ends - 1] = [getattr(piece, flag) for piece in pieces]
        return pyarrow.table(columns, names=self.names)

    def _outcome_arrays(self, pieces: Sequence[Piece], counts: np.ndarray) -> Iterator[Any]:
        actions = self._env.actions
        blank = np.zeros((1, actions.width + 2))
        values = np.concatenate([blank if x.outcomes is None else x.outcomes for x in pieces])
        is_blank, start = np.repeat([piece.outcomes is None for piece in pieces], counts), 0
        for path, part in actions.leaves:
            own = values[:, start : (start := start + math.prod(part.space.shape))]
            yield from self._arrays(
                leaf_name("action", path), own.astype(part.space.dtype), is_blank
            )
        rewards = values[:, start]
        # A run has them in single precision, where 0.1 would be spelt with 17 digits.
        is_single = self._is_csv and bool((rewards.astype(np.float32) == rewards).all())
        yield pyarrow.array(rewards.astype(np.float32) if is_single else rewards, mask=is_blank)
        if self._has_propensities:
            yield pyarrow.array(values[:, -1].astype(np.float32), mask=is_blank)

    def _arrays(self, name: str, values: np.ndarray, is_blank: Any = None) -> list[Any]:
        flat = values.reshape(len(values), -1)
        if labels := self._env.options.labels.get(name):
            spelt = pyarrow.array(labels)
            spelt = as_text(spelt) if self._is_csv and isinstance(labels[0], str) else spelt
            return [spelt.take(pyarrow.array(flat[:, 0], mask=is_blank))]
        flat = flat.astype({"?": "i1", "e": "f4"}.get(flat.dtype.char, flat.dtype), copy=False)
        return [pyarrow.array(column, mask=is_blank) for column in np.ascontiguousarray(flat.T)]


def _names(root: str, path: tuple[Any, ...], space: Any) -> list[str]:
    name = leaf_name(root, path)
    return [f"{name}_{i}" for i in range(math.prod(space.shape))] if space.shape else [name]
