"""The parts of an observation whose size varies: sequences, graphs and text."""

import math
import re
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.nested import as_tree, at, leaves, spell_path
from rlkit.envs.spaces.parts import Part, fixed_part

VOCABULARY = 2**20
"""Words are hashed to numbers below this."""
_WORD = re.compile(r"\w+|[^\w\s]")


@dataclass(frozen=True)
class CollectionShape:
    """Stands for a Sequence, a Graph or a Text in `ModelSpec.observation_shape`."""

    kind: Literal["sequence", "graph", "text"]
    """Which kind of space it stands for."""
    features: int = 0
    """The width of an item or a node, with categories one-hot."""
    edge_features: int = 0
    """The width of a graph's edge."""


class Block(NamedTuple):
    """A table with one row for each item, node, edge or word."""

    noun: str
    indices: int
    """How many leading columns hold indices, which are never normalised."""
    features: int

    @property
    def width(self) -> int:
        return self.indices + self.features


class Features:
    """Flattens items of one space into rows of numbers."""

    def __init__(self, space: Space[Any] | None) -> None:
        self.leaves: list[tuple[Any, Part]] = []
        for path, leaf in leaves({} if space is None else as_tree(space)):
            if (part := fixed_part(leaf)) is None:
                raise TypeError(f"its items hold a {type(leaf).__name__}, whose size is not fixed")
            self.leaves.append((path, part))
        self.parts = [part for _, part in self.leaves]
        self.width = sum(math.prod(part.shape) for part in self.parts)

    def of_stacked(self, stacked: Any, count: int) -> np.ndarray:
        """Return [count, width], from a tree of arrays that have a row for each item."""
        columns = []
        for path, part in self.leaves if count else ():
            try:
                columns.append(part.values(at(stacked, path), count))
            except ValueError as error:
                raise ValueError(f"has an item{spell_path(path)} that {error}") from None
        return np.concatenate(columns, 1) if columns else np.zeros((count, self.width))

    def of_separate(self, items: Any) -> np.ndarray:
        stacked: dict[Any, Any] = {}
        for path, _ in self.leaves:
            branch, keys = stacked, (None, *path)
            for key in keys[:-1]:
                branch = branch.setdefault(key, {})
            branch[keys[-1]] = [at(item, path) for item in items]
        return self.of_stacked(stacked.get(None), len(items))


class Collection(ABC):
    """One leaf of an observation space. Its first block has what an action can point at."""

    shape: CollectionShape
    blocks: tuple[Block, ...]
    features: tuple[Features, ...]

    def __init__(self, space: Any) -> None:
        self.space = space

    @abstractmethod
    def tables(self, value: Any) -> list[np.ndarray]:
        """Return an array [count, width] for each block. A ValueError says what is wrong."""

    @abstractmethod
    def empty(self) -> Any:
        """Return a value of the space that has nothing in it."""


class Items(Collection):
    """A Gymnasium Sequence."""

    def __init__(self, space: spaces.Sequence) -> None:
        super().__init__(space)
        self.features = (Features(space.feature_space),)
        self.shape = CollectionShape("sequence", self.features[0].width)
        self.blocks = (Block("items", 0, self.shape.features),)

    def tables(self, value: Any) -> list[np.ndarray]:
        (features,) = self.features
        if self.space.stack and len(value):
            return [features.of_stacked(value, len(at(value, features.leaves[0][0])))]
        return [features.of_separate(value)]

    def empty(self) -> Any:
        return ()


class Graph(Collection):
    """A Gymnasium Graph. An edge's row starts with the nodes that it goes from and to."""

    def __init__(self, space: spaces.Graph) -> None:
        super().__init__(space)
        self.features = nodes, edges = Features(space.node_space), Features(space.edge_space)
        self.shape = CollectionShape("graph", nodes.width, edges.width)
        self.blocks = Block("nodes", 0, nodes.width), Block("edges", 2, edges.width)

    def tables(self, value: Any) -> list[np.ndarray]:
        nodes, edges, links = value
        of_nodes, of_edges = self.features
        count = len(at(nodes, of_nodes.leaves[0][0]))
        links = np.zeros((0, 2)) if links is None or not len(links) else np.asarray(links)
        if links.shape[1:] != (2,):
            raise ValueError(f"has edge_links of shape {links.shape}, and not [edges, 2]")
        if (is_wrong := (links < 0) | (links >= count) | (links % 1 != 0)).any():
            raise ValueError(f"has an edge at node {links[is_wrong][0]}, among {count} nodes")
        if of_edges.leaves and len(links):
            given = 0 if edges is None else len(at(edges, of_edges.leaves[0][0]))
            if given != len(links):
                raise ValueError(f"has {given} edges and {len(links)} edge_links")
        edges = np.concatenate([links, of_edges.of_stacked(edges, len(links))], 1)
        return [of_nodes.of_stacked(nodes, count), edges]

    def empty(self) -> Any:
        return np.zeros(0), None, None


class Words(Collection):
    """A string, read as words and punctuation marks, whatever their letter case."""

    shape, blocks, features = CollectionShape("text"), (Block("words", 1, 0),), ()

    def tables(self, value: Any) -> list[np.ndarray]:
        if not isinstance(value, str):
            raise ValueError(f"is a {type(value).__name__}, and not a string")
        return [word_numbers(value)[:, None]]

    def empty(self) -> Any:
        return ""


@lru_cache(maxsize=1024)
def word_numbers(text: str) -> np.ndarray:
    words = _WORD.findall(text.casefold())
    hashes = [zlib.crc32(word.encode(errors="replace")) % VOCABULARY for word in words]
    return np.array(hashes, np.int64)


def is_text(space: Space[Any]) -> bool:
    """Return whether it holds strings. MiniGrid's missions have a class of their own."""
    return isinstance(space, spaces.Text) or getattr(space.dtype, "kind", None) == "U"


def collection_part(space: Space[Any]) -> Collection:
    """Describe a Sequence, Graph or Text space, or raise a TypeError that says why not."""
    if isinstance(space, spaces.Sequence):
        return Items(space)
    if isinstance(space, spaces.Graph):
        return Graph(space)
    if is_text(space):
        return Words(space)
    raise TypeError("rlkit has no encoder for that kind of space")
