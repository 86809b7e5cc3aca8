"""The masks of independent choices, joined into one row whichever way an env nests them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

ALL_LEGAL = True
"""In place of one observation's mask, it allows every action."""


def legal_in(mask: np.ndarray) -> np.ndarray:
    """Return which entries allow their action. NaN says neither, though it is not 0."""
    if mask.dtype.kind in "fO" and np.isnan(mask.astype(float)).any():
        raise ValueError("holds NaN")
    return mask != 0


def flat_mask(mask: Any, choices: Sequence[int]) -> np.ndarray:
    """Return one observation's mask. `choices` has the number of options of each."""
    if mask is ALL_LEGAL:
        return np.ones(sum(choices), bool)
    if (array := _as_one_array(mask)) is None:
        return _joined(mask, choices, ())
    return _checked(array.reshape(-1), choices)


def flat_masks(masks: Any, choices: Sequence[int], rows: int) -> np.ndarray:
    """Return [rows, options], from one array, a mask for each row, or an array for each choice."""
    if getattr(masks, "dtype", None) == np.dtype(object):  # as in a vector env's infos
        return np.stack([flat_mask(ALL_LEGAL if x is None else x, choices) for x in masks])
    if not _is_nested(masks):
        return _checked(np.reshape(_as_one_array(masks), (rows, -1)), choices)
    if len(masks) != rows or isinstance(masks, Mapping):
        return _joined(masks, choices, (rows,))
    by_choice = None
    with suppress(ValueError):
        by_choice = _joined(masks, choices, (rows,))
    try:
        by_row = np.stack([flat_mask(mask, choices) for mask in masks])
    except ValueError:
        if by_choice is None:
            raise
        return by_choice
    if by_choice is not None and not np.array_equal(by_row, by_choice):
        raise ValueError(
            f"could have a part for each of the {rows} rows, or for each choice. Join them into "
            f"one array of shape {by_row.shape}"
        )
    return by_row


def _is_nested(mask: Any) -> bool:
    if not isinstance(mask, tuple | list):
        return isinstance(mask, Mapping)
    return not all(np.isscalar(entry) for entry in mask)


def _as_one_array(mask: Any) -> Any:
    """Return None for parts that differ in length, or of which some are None."""
    try:
        array = np.asarray(mask)
    except ValueError:
        return None
    return None if array.dtype == object and _is_nested(mask) else array


def _checked(mask: np.ndarray, choices: Sequence[int]) -> np.ndarray:
    if mask.shape[-1] != sum(choices):
        raise ValueError(f"has {mask.shape[-1]} entries for {sum(choices)} actions")
    return legal_in(mask)


def _pieces(mask: Any) -> Iterator[Any]:
    if isinstance(mask, Mapping):
        raise ValueError("has a part for each action. Set model.action_order")
    if not _is_nested(mask):
        yield mask
        return
    for part in mask:
        yield from _pieces(part)


def _joined(mask: Any, choices: Sequence[int], rows: tuple[int, ...]) -> np.ndarray:
    """Each piece covers one or more whole choices. None allows all the options of one."""
    ends, pieces, filled = np.cumsum(choices), [], 0
    for piece in _pieces(mask):
        if piece is None:
            piece = np.ones((*rows, min(ends[ends > filled] - filled, default=1)), bool)
        if np.shape(piece)[: len(rows)] != rows:
            raise ValueError(f"has a part of shape {np.shape(piece)}, for {rows[0]} rows")
        pieces.append(np.reshape(piece, (*rows, -1)))
        filled += pieces[-1].shape[-1]
    sizes = [piece.shape[-1] for piece in pieces]
    if filled != ends[-1] or not np.isin(np.cumsum(sizes), ends).all():
        raise ValueError(
            f"has parts of {sizes} entries, for choices of {list(choices)} options. If a part "
            "depends on an earlier choice, set model.action_order"
        )
    return legal_in(np.concatenate(pieces, -1))
