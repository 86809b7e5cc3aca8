"""Large arrays that are saved and loaded block by block, and only where they have changed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

BLOCK_BYTES = 8 * 2**20

Span = tuple[int, int]


@dataclass(frozen=True)
class BlockedArray:
    """An array in a checkpoint that is stored as separate blocks of rows."""

    spans: list[Span]
    read: Callable[[int, int], np.ndarray]
    names: dict[Span, str]
    """Of the files that blocks are known to be in. Its owner drops a block's when that changes."""


def blocked(
    read: Callable[[int, int], np.ndarray], rows: int, names: dict[Span, str]
) -> BlockedArray | np.ndarray:
    """Split an array into blocks for a checkpoint, unless it fits into one."""
    step = max(1, BLOCK_BYTES // max(1, read(0, 1).nbytes))
    if rows <= step:
        return read(0, rows)
    return BlockedArray([(at, min(at + step, rows)) for at in range(0, rows, step)], read, names)


def blocks_of(array: BlockedArray | np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the numbers of each block's rows, and the rows."""
    if isinstance(array, BlockedArray):
        yield from ((np.arange(*span), array.read(*span)) for span in array.spans)
    else:
        yield np.arange(len(array)), array


def whole(array: BlockedArray | np.ndarray) -> np.ndarray:
    return np.concatenate([rows for _, rows in blocks_of(array)])
