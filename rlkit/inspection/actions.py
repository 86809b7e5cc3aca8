"""A policy's actions of any space as a table of named numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.actions import Choices
from rlkit.envs.spaces.labels import Label
from rlkit.envs.spaces.nested import at, leaf_name
from rlkit.envs.spaces.options import LONE_ACTION


class Output(NamedTuple):
    """One number of an action."""

    name: str
    span: float | None
    """How far apart its bounds are. None for a choice."""
    labels: Sequence[Label] = ()

    def option(self, value: float) -> str:
        return str(self.labels[int(value)] if self.labels else int(value))


class Actions:
    """Reads the batched actions that a `Policy` returns."""

    def __init__(self, env: EnvInfo, columns: Sequence[str]) -> None:
        """`columns` are the logs' names."""
        self._leaves = env.actions.leaves
        self.outputs: list[Output] = []
        for path, part in self._leaves:
            full_name, shape = leaf_name(LONE_ACTION, path), part.space.shape
            for number, where in enumerate(np.ndindex(shape)):
                name = full_name + (str(list(where)) if math.prod(shape) > 1 else "")
                if columns and path:
                    name = name.removeprefix(f"{LONE_ACTION}.")
                elif len(columns) == math.prod(shape):
                    name = columns[number]
                span = None if isinstance(part, Choices) else float(2 * part.radius[number]) or 1.0
                self.outputs.append(Output(name, span, env.options.labels.get(full_name, ())))
        self._is_a_choice = np.array([output.span is None for output in self.outputs])
        self._spans = np.array([output.span or 1.0 for output in self.outputs])

    def table(self, batched: Any) -> np.ndarray:
        """Return [rows, `outputs`], in the env's own units."""
        arrays = [at(batched, path) for path, _ in self._leaves]
        return np.concatenate([x.reshape(len(x), -1) for x in arrays], 1, dtype=float)

    def gaps(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Compare two tables: 1 where a choice differs, and a number's gap over its span."""
        return np.where(self._is_a_choice, ours != theirs, np.abs(ours - theirs) / self._spans)

    @property
    def gap_unit(self) -> str:
        """What the mean of `gaps` is."""
        if self._is_a_choice.all():
            return "share of choices that change"
        if self._is_a_choice.any():
            return "mean change, as a share of choices or of range"
        return "mean change, as a share of the action's range"
