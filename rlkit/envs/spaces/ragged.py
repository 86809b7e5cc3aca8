"""The end of a stored observation, which holds its collections and an action chain's masks.

It starts with a header: the row's length, whether the row is a dead end, each block's offset and
count, and each mask's offset and strides. The tables follow with nothing between them. So a row is
as long as its own contents, zeros may be added to its end, and a row of zeros is an empty one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.spaces.chain import ActionChain, has_dead_end
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.nested import Path, at, dotted, spell_path
from rlkit.envs.spaces.options import LONE_OBSERVATION
from rlkit.errors import ConfigError, did_you_mean

Sizes = tuple[int, ...]
"""For each block, how many rows a model pads it to."""

PLANNED_ITEMS = 64
"""The plan cannot know how large observations will be, and reckons memory for this many items."""
_SMALLEST_BUCKET, _MASK_ENTRIES_PER_ITEM = 8, 16
_LONGEST_ROW = 2**24  # float32 holds every offset up to this


def bucket(count: int) -> int:
    """Round up to 8, 12, 16, 24, 32, 48 and so on, so that only a few sizes need recording."""
    grain = 1 << max(0, (count - 1).bit_length() - 2)
    return max(_SMALLEST_BUCKET, -(-count // grain) * grain)


def covering(first: Sizes | None, second: Sizes | None) -> Sizes | None:
    """Return the smallest sizes that hold whatever either of these does."""
    return tuple(map(max, first, second)) if first and second else first or second


class RaggedTail:
    """Lays out and packs the variable-length part of an observation."""

    def __init__(
        self,
        start: int,
        collections: Sequence[tuple[Path, Collection]],
        chain: ActionChain | None,
        max_items: int,
    ) -> None:
        """`start` is the width of the fixed parts, which come before it in a row."""
        self.start, self.collections, self.chain = start, collections, chain
        self._max_items = max_items
        self.blocks = [block for _, part in collections for block in part.blocks]
        self.first_block: dict[str, int] = {}
        """By the name of each collection, the index of its first block."""
        index = 0
        for path, part in collections:
            self.first_block[dotted(path, LONE_OBSERVATION)] = index
            index += len(part.blocks)
        self.length_column, self.dead_end_column = start, start + 1
        self.block_columns = start + 2 + 2 * np.arange(len(self.blocks))
        """Where each block's offset is. Its count follows."""
        end, self.mask_columns = start + 2 + 2 * len(self.blocks), list[int]()
        for earlier in range(len(chain.choices) if chain else 0):
            self.mask_columns.append(end)
            end += 1 + earlier
        self.shortest = end
        self.longest = min(_LONGEST_ROW, self.width_for(max_items, _MASK_ENTRIES_PER_ITEM))
        for link in chain.pointers if chain else ():
            self._require_collection(str(link.points_at))

    def width_for(self, items: int, mask_entries_per_item: int = 1) -> int:
        """Return the length of a row that has this many items in each block."""
        masks = 0
        if self.chain:
            fixed = np.prod([float(x.options) for x in self.chain.choices if not x.points_at])
            masks = len(self.chain.choices) * items * mask_entries_per_item
            masks += int(min(2 * fixed, 2**16)) + sum(x.options for x in self.chain.choices)
        return self.shortest + items * sum(block.width for block in self.blocks) + masks

    def encode(self, observation: Any, mask: Any, dtype: Any) -> np.ndarray:
        """Return a whole row, with zeros in place of the fixed parts."""
        tables = [x for pair in self.collections for x in self._tables(observation, *pair)]
        header = np.zeros(self.shortest)
        pieces, end = [header], self.shortest
        for column, table in zip(self.block_columns.tolist(), tables, strict=True):
            header[column : column + 2] = end, len(table)
            pieces.append(table.ravel())
            end += table.size
        if self.chain is not None:
            masks, header[self.dead_end_column] = self._masks(self.chain, mask, tables)
            for earlier, (column, legal) in enumerate(zip(self.mask_columns, masks, strict=True)):
                if legal is not None:
                    header[column], after = end, column + 1 + earlier
                    header[after + 1 - legal.ndim : after] = legal.strides[:-1]
                    pieces.append(legal.ravel())
                    end += legal.size
        if end > self.longest:
            raise ValueError(
                f"the observation and its masks have {end:,} numbers, and env.max_items="
                f"{self._max_items} leaves room for {self.longest:,}. Raise it"
            )
        header[self.length_column] = end
        return np.concatenate(pieces, dtype=dtype, casting="unsafe")

    def put(self, row: np.ndarray, encoded: np.ndarray) -> None:
        """Write over a row of the longest width, without touching its unused end."""
        row[len(encoded) : int(row[self.length_column])] = 0
        row[: len(encoded)] = encoded

    def trimmed(self, rows: np.ndarray) -> np.ndarray:
        """Return a view of one or more rows, without the columns that none of them uses."""
        return rows[..., : max(self.shortest, int(rows[..., self.length_column].max(initial=0)))]

    def sizes(self, rows: np.ndarray) -> Sizes:
        """Return the buckets that hold every one of these rows."""
        counts = rows[..., self.block_columns + 1].max(tuple(range(rows.ndim - 1)), initial=0)
        return tuple(bucket(int(count)) for count in counts)

    def features(self, rows: np.ndarray, index: int) -> np.ndarray:
        """Return the features of all the items that these rows have in one block."""
        block, column = self.blocks[index], self.block_columns[index]
        offsets, counts = rows[:, column : column + 2].astype(np.int64).T
        owner = np.arange(len(rows)).repeat(counts)
        position = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
        firsts = offsets[owner] + position * block.width + block.indices
        return rows[owner[:, None], firsts[:, None] + np.arange(block.features)]

    def feature_at(self, row: np.ndarray, column: int) -> tuple[int, int]:
        """Return the block that a column of this row is in, and which of an item's features."""
        index = int(np.flatnonzero(row[self.block_columns] <= column)[-1])
        block, offset = self.blocks[index], int(row[self.block_columns[index]])
        return index, (column - offset) % block.width - block.indices

    def first_legal_action(self, row: np.ndarray, width: int) -> np.ndarray:
        """Return a sample that takes the first legal option of each choice."""
        assert self.chain is not None
        action, chosen = np.zeros(width), list[int]()
        for link, column in zip(self.chain.choices, self.mask_columns, strict=True):
            offset, *strides = row[column : column + 1 + len(chosen)].astype(int)
            first = int(offset + np.dot(strides, chosen))
            chosen.append(int(row[first:].argmax()) if offset else 0)
            action[link.columns] = chosen[-1]
        return action

    def _tables(self, observation: Any, path: Path, part: Collection) -> list[np.ndarray]:
        where = f"the observation{spell_path(path)}"
        try:
            tables = part.tables(at(observation, path))
        except (LookupError, TypeError) as error:
            raise ValueError(f"{where} cannot be read: {error!r}") from None
        except ValueError as error:
            raise ValueError(f"{where} {error}") from None
        for block, table in zip(part.blocks, tables, strict=True):
            if len(table) > self._max_items:
                raise ValueError(
                    f"{where} has {len(table):,} {block.noun}, and env.max_items is "
                    f"{self._max_items}. Raise that"
                )
        return tables

    def _masks(
        self, chain: ActionChain, given: Any, tables: list[np.ndarray]
    ) -> tuple[list[np.ndarray | None], bool]:
        """Return each choice's mask, and whether they leave some choice with no legal option."""
        counts = [
            len(tables[self.first_block[link.points_at]]) if link.points_at else link.options
            for link in chain.choices
        ]
        try:
            masks = chain.masks(given, counts)
        except (LookupError, TypeError) as error:
            raise ValueError(f"the action mask cannot be read: {error!r}") from None
        except ValueError as error:
            raise ValueError(f"the action mask {error}") from None
        for link, count, mask in zip(chain.choices, counts, masks, strict=True):
            reachable = count if mask is None else mask.nonzero()[-1].max(initial=-1) + 1
            if reachable > link.options and chain.is_bounded:
                raise ValueError(
                    f"the observation has {count} items in {link.points_at}, and the action that "
                    f"points at them is Discrete({link.options}). Enlarge that space"
                )
        return masks, has_dead_end(masks, counts)

    def _require_collection(self, name: str) -> None:
        kinds = {dotted(path, LONE_OBSERVATION): part.shape.kind for path, part in self.collections}
        known = [key for key, kind in kinds.items() if kind != "text"]
        if name not in known:
            raise ConfigError(
                f"model.points_at: the observation has no Sequence or Graph called {name}."
                f"{did_you_mean(name, known)} It has: {', '.join(known) or 'none'}."
            )
