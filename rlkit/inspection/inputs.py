"""A policy's observations of any space as named arrays, which can be changed and given to it."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.collections import Collection, Features, Graph, Items
from rlkit.envs.spaces.labels import Label
from rlkit.envs.spaces.nested import Path, as_tree, at, dotted, leaf_name, leaves, map_leaves
from rlkit.envs.spaces.options import LONE_OBSERVATION
from rlkit.envs.spaces.parts import Part
from rlkit.models.feature_names import FeatureNames

_MOST_VALUES = 1024
"""A larger array is one input, as an image is."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of an observation."""

    name: str
    part: Part | None = None
    """None for what holds no features: text, a graph's links, a mask or a reward."""
    is_of_items: bool = False
    """Whether it has a row for each item of a collection. Frames then hold it as objects."""
    can_be_late: bool = True
    """False where an earlier value could make the action illegal, and for what is no reading."""

    @property
    def is_image(self) -> bool:
        part = self.part
        return part is not None and not self.is_of_items and (part.is_image or part.is_a_stack)

    @property
    def is_whole(self) -> bool:
        """Whether it counts as one input, however many values it has."""
        return self.is_image or self.part is None or math.prod(self.part.space.shape) > _MOST_VALUES

    @property
    def is_sensor(self) -> bool:
        """Whether it is measured. A category, a count or a flag cannot be a little off."""
        part = self.part
        return part is not None and (part.holds_floats or (part.has_pixels and part.spans_a_byte))


Frames = dict[Leaf, np.ndarray]
"""Some observations: for each leaf, an array with a row for each."""


@dataclass(frozen=True, eq=False)
class Input:
    """One value of a leaf, or all of it."""

    name: str
    leaf: Leaf
    where: tuple[Any, ...] = ()
    """Its index in one observation's array, or in one item's."""
    trace: int | None = None
    """Its column in `Inputs.traces`."""
    labels: Sequence[Label] = ()

    @property
    def in_rows(self) -> tuple[Any, ...]:
        return slice(None), *self.where


class Inputs:
    """The parts of an observation that a policy's actions depend on."""

    def __init__(self, env: EnvInfo, columns: Sequence[str], unread: Sequence[str]) -> None:
        """`columns` are the logs' names. `unread` has the keys that only the critic is given."""
        self._tree = tree = env.observations.tree
        if isinstance(tree, dict):
            self._tree = {key: branch for key, branch in tree.items() if key not in unread}
        self._readers: dict[Leaf, Callable[[Any], Any]] = {}
        self._leaves_of: dict[Any, list[Leaf]] = {}
        for path, part in leaves(self._tree):
            name = dotted(path, LONE_OBSERVATION)
            name = name if path and isinstance(path[0], str) else leaf_name("obs", path)
            is_pointed_at = dotted(path, LONE_OBSERVATION) in env.options.points_at.values()
            found = dict(_leaves_in(name, path, part, can_be_late=not is_pointed_at))
            self._readers |= found
            self._leaves_of[part] = list(found)
        self.leaves = list(self._readers)
        self.is_large = any(leaf.is_whole or leaf.is_of_items for leaf in self.leaves)
        """Whether its observations are too large to keep for every step."""

        self._counted = {
            own[0]: f"{own[0].name.partition('[:]')[0]}, how many"
            for part, own in self._leaves_of.items()
            if isinstance(part, Items | Graph)
        }
        self.trace_names = list(self._counted.values())
        self.all: list[Input] = []
        named = FeatureNames(env.observations, columns).columns
        for leaf in self.leaves:
            if leaf.part is None or leaf.is_whole:
                self.all += [] if leaf.name.endswith(".links") else [Input(leaf.name, leaf)]
                continue
            labels = env.options.labels.get(f"obs.{leaf.name}", ())
            for number, where in enumerate(np.ndindex(shape := leaf.part.space.shape)):
                name = leaf.name + (str(list(where)) if math.prod(shape) > 1 else "")
                name = named[leaf.part][number] if leaf.part in named else name
                self.all.append(Input(name, leaf, where, len(self.trace_names), labels))
                self.trace_names.append(f"{name}, mean" if leaf.is_of_items else name)

    def stack(self, observations: Sequence[Any]) -> Frames:
        """Copy observations as an env gives them."""
        return {
            leaf: (objects if leaf.is_of_items or leaf.part is None else np.array)(
                [read(observation) for observation in observations]
            )
            for leaf, read in self._readers.items()
        }

    def batch(self, frames: Frames) -> Any:
        """Return observations without collections as a vector env gives them."""
        return map_leaves(lambda part: frames[self._leaves_of[part][0]], self._tree, tuple)

    def one(self, frames: Frames, row: int) -> Any:
        """Return an observation as an env gives it."""

        def value(part: Any) -> Any:
            return _joined(part, (frames[leaf][row] for leaf in self._leaves_of[part]))

        return map_leaves(value, self._tree, tuple)

    def traces(self, frames: Frames) -> np.ndarray:
        """Return [rows, `trace_names`]: the numbers that can be drawn against time."""
        rows = rows_in(frames)
        columns = [np.array([len(x) for x in frames[leaf]]) for leaf in self._counted]
        for leaf in (leaf for leaf in self.leaves if not leaf.is_whole):
            values = frames[leaf]
            if leaf.is_of_items:
                nothing = np.full(values[0].shape[1:], np.nan)
                values = np.array([x.mean(0) if len(x) else nothing for x in values])
            columns.append(values)
        flat = (column.reshape(rows, -1) for column in columns)
        return np.concatenate([np.zeros((rows, 0)), *flat], 1, dtype=float)


def objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def rows_in(frames: Frames) -> int:
    return len(next(iter(frames.values())))


def rows_of(frames: Frames, rows: Any) -> Frames:
    return {leaf: values[rows] for leaf, values in frames.items()}


def concatenated(several: Sequence[Frames]) -> Frames:
    return {leaf: np.concatenate([each[leaf] for each in several]) for leaf in several[0]}


def pooled(frames: Frames, leaf: Leaf) -> np.ndarray:
    """Return a leaf with a row for each observation, or for each item of any of them."""
    return np.concatenate(list(frames[leaf])) if leaf.is_of_items else frames[leaf]


def changed(frames: Frames, leaf: Leaf, change: Callable[[np.ndarray], np.ndarray]) -> Frames:
    """Return the frames with a leaf replaced. `change` takes and gives it as `pooled` does."""
    values = change(pooled(frames, leaf))
    if leaf.is_of_items:
        values = objects(np.split(values, np.cumsum([len(x) for x in frames[leaf]])[:-1]))
    return frames | {leaf: values}


def _leaves_in(
    name: str, path: Path, part: Part | Collection, can_be_late: bool
) -> Iterator[tuple[Leaf, Callable[[Any], Any]]]:
    """Yield a part's leaves in the order in which `_joined` takes them, with how each is read."""
    leaf, find = Leaf(name, can_be_late=can_be_late), partial(at, path=path)

    def of_items(
        prefix: str, features: Features, items_in: Callable[[Any], Any], is_stacked: bool
    ) -> Iterator[tuple[Leaf, Callable[[Any], Any]]]:
        def read(inner: Path, own: Part, observation: Any) -> np.ndarray:
            items = items_in(observation)
            if items is None or not len(items):
                return np.zeros((0, *own.space.shape), own.space.dtype)
            return np.array(at(items, inner) if is_stacked else [at(x, inner) for x in items])

        for inner, own in features.leaves:
            full_name = leaf_name(f"{prefix}[:]", inner)
            yield Leaf(full_name, own, True, can_be_late), partial(read, inner, own)

    if isinstance(part, Part):
        yield replace(leaf, part=part), find if path else lambda observation: observation
    elif isinstance(part, Items):
        yield from of_items(name, part.features[0], find, part.space.stack)
    elif isinstance(part, Graph):
        yield from of_items(f"{name}.nodes", part.features[0], lambda x: find(x)[0], True)
        yield from of_items(f"{name}.edges", part.features[1], lambda x: find(x)[1], True)
        yield replace(leaf, name=f"{name}.links"), lambda x: deepcopy(find(x)[2])
    else:
        yield leaf, find


def _joined(part: Part | Collection, values: Iterator[Any]) -> Any:
    def shaped(space: Any, values: Iterator[Any]) -> Any:
        return None if space is None else map_leaves(lambda _: next(values), as_tree(space), tuple)

    if isinstance(part, Graph):
        nodes, edges = (shaped(x, values) for x in (part.space.node_space, part.space.edge_space))
        return nodes, edges, next(values)
    if not isinstance(part, Items):
        return next(values)
    space = part.space.feature_space
    if part.space.stack:
        return shaped(space, values)
    return tuple(shaped(space, iter(item)) for item in zip(*values, strict=True))
