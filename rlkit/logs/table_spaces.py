"""Works out the spaces of a table's observations and actions, and reads its columns as those."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.config.schema import Config
from rlkit.envs.spaces.labels import Label, label_of
from rlkit.envs.spaces.nested import as_tree, leaf_name, leaves, map_leaves
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.parts import bounds_of
from rlkit.envs.spaces.written import read_space
from rlkit.errors import ConfigError
from rlkit.logs.cells import MOST_CATEGORIES, as_label
from rlkit.logs.columns import Columns
from rlkit.logs.names import plain_name

MOST_CHOICES = 32
"""A lone action column of whole numbers is a choice among them, if it has no more than this."""
_ROWS_FOR_EACH_LEVEL = 10
"""With this many rows for each of a few values, they may be the only ones on offer."""


class SpaceReader:
    """`labels` has the categories that a policy knows, and gets those that are found."""

    def __init__(self, columns: Columns, config: Config, labels: dict[str, list[Label]]) -> None:
        self._columns, self._cells, self._config = columns, columns.cells, config
        self._names, self.labels = columns.cells.table.names, labels
        self.largest, self.clipped = 0.0, 0

    def observation_space(self, names: list[str]) -> Space[Any]:
        if written := self._config.env.observation_space:
            return read_space(written, "env.observation_space", len(names))
        if not any(map(self._cells.is_category, names)):
            return spaces.Box(-np.inf, np.inf, (len(names),))
        number = spaces.Box(-np.inf, np.inf, ())
        parts = (self._choices(x) if self._cells.is_category(x) else number for x in names)
        return spaces.Dict([(self._names[x], part) for x, part in zip(names, parts, strict=True)])

    def action_space(self, names: list[str], masked: int, needs: type | None) -> Space[Any]:
        """`masked` counts the columns of a mask, and the algorithm `needs` one class of space."""
        if written := self._config.env.action_space:
            return read_space(written, "env.action_space", len(names))
        parts: dict[str, Any] = {}
        for name in names:
            label = "action" if len(names) == 1 else f"action.{self._names[name]}"
            parts[self._names[name]] = self._action_part(name, label, masked, needs)
        if all(isinstance(part, spaces.Box) for part in parts.values()):
            lows, highs = zip(*((part.low, part.high) for part in parts.values()), strict=True)
            return spaces.Box(np.array(lows), np.array(highs))
        return spaces.Dict(list(parts.items())) if len(parts) > 1 else parts.popitem()[1]

    def _action_part(self, name: str, label: str, masked: int, needs: type | None) -> Space[Any]:
        if self._cells.is_category(name):
            return self._choices(name)
        seen = self._columns.numbers(name)[self._columns.has_action]
        low, high = seen.min(), seen.max()
        amounts = spaces.Box(np.float32(low), np.float32(high), ())
        if needs is spaces.Box or name in self._cells.numeric:
            return amounts
        is_lone = label == "action"
        # The first rows settle it for most columns of amounts, and spare a pass over them all.
        if len(np.unique(first := seen[:1000])) > MOST_CHOICES and (first % 1).any():
            return amounts
        levels = np.unique(seen)
        are_whole, are_few = not (levels % 1).any(), len(levels) <= MOST_CHOICES
        if is_lone and are_whole and masked and high - low < masked:
            return spaces.Discrete(masked, start=int(0 if low >= 0 and high < masked else low))
        if is_lone and (
            (needs is spaces.Discrete and (are_whole or are_few)) or (are_whole and are_few)
        ):
            if are_whole and high - low + 1 == len(levels):
                return spaces.Discrete(len(levels), start=int(low))
            self.labels[label] = self._columns.categories(name, None)[1]
            return spaces.Discrete(len(self.labels[label]))
        is_a_trial = self._columns.is_a_trial
        recur = are_few and 1 < len(levels) <= len(seen) / _ROWS_FOR_EACH_LEVEL
        may_be_ids = is_lone and are_whole and (is_a_trial or len(levels) <= MOST_CATEGORIES)
        if (recur and is_a_trial) or may_be_ids:
            shown = ", ".join(str(as_label(level)) for level in levels[:6])
            more = f" and so on to {as_label(high)}" if len(levels) > 6 else ""
            problem = f"is an action with {len(levels):,} different values: {shown}{more}"
            raise self._cells.either(name, problem, "numeric")
        return amounts

    def read(self, role: str, space: Space[Any], names: list[str], is_float64: bool = False) -> Any:
        """Return the values of all rows, as a vector env would give them."""
        tree = as_tree(space)
        if isinstance(tree, dict):
            tree.pop(MASK_KEY, None)
        parts = list(leaves(tree))
        sizes = [math.prod(part.shape) if part.shape is not None else -1 for _, part in parts]
        if -1 in sizes:
            raise ConfigError(f"data.path: a table cannot hold {space}, whose size varies.")
        if sum(sizes) != len(names):
            raise ConfigError(
                f"data.columns.{role} has {len(names)} columns, and {space} has "
                f"{sum(sizes)} values."
            )
        by_key = [plain_name(path[0]) for path, _ in parts if len(path) == 1]
        remaining = iter(by_key if sorted(by_key) == sorted(names) else names)
        arrays = []
        for (path, part), size in zip(parts, sizes, strict=True):
            own = [next(remaining) for _ in range(size)]
            label = leaf_name(role, path)
            arrays.append(self._leaf(part, own, label, is_float64, role == "action"))
        results = iter(arrays)
        return map_leaves(lambda part: next(results), tree)

    def _leaf(
        self, space: Any, names: list[str], label: str, is_wide: bool, clips: bool
    ) -> np.ndarray:
        if isinstance(space, spaces.Discrete):
            if (codes := self._codes(space, names[0], label)) is not None:
                return codes + space.start
        elif stated := self._cells.categorical.intersection(names):
            raise ConfigError(
                f"data.categorical has {self._names[min(stated)]}, and its space is {space}. "
                "Remove one of them."
            )
        low, high = (np.ravel(bound) for bound in bounds_of(space))
        is_float = space.dtype.kind == "f"
        dtype = (np.float64 if is_wide else np.float32) if is_float else space.dtype
        array = np.empty((len(self._columns.has_action), len(names)), dtype)
        for index, name in enumerate(names):
            column = self._columns.numbers(name, np.clip(0, low[index], high[index]))
            if not is_float:
                is_inside = (column >= low[index]) & (column <= high[index]) & (column % 1 == 0)
                self._columns.require(name, is_inside, f"is not in {space}")
            elif clips:
                exact = column.astype(np.float32, copy=False)
                column = exact.clip(low[index], high[index])
                self.clipped += int(np.count_nonzero(column != exact))
            else:
                self.largest = max(self.largest, float(column.max()), -float(column.min()))
            array[:, index] = column
        return array.reshape(-1, *space.shape)

    def _codes(self, space: "spaces.Discrete[Any]", name: str, label: str) -> np.ndarray | None:
        """Return None for a column that holds the space's own numbers."""
        if label not in self.labels and not self._cells.is_category(name):
            return None
        codes, labels = self._columns.categories(name, self.labels.get(label))
        if len(labels) == space.n:
            self.labels[label] = labels
            return codes
        if all(isinstance(each, int) and space.contains(each) for each in labels):
            return None
        raise ConfigError(
            f"The column {self._names[name]} has the categories "
            f"{', '.join(map(label_of, labels))}, and its space is {space}. Write them as its "
            "numbers."
        )

    def _choices(self, name: str) -> "spaces.Discrete[Any]":
        return spaces.Discrete(len(self._columns.categories(name, None)[1]))
