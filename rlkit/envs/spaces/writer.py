"""Writes single observations straight into stored rows, which at every step is quicker."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.spaces.observations import MASK_KEY, ObservationCodec
from rlkit.envs.spaces.parts import BYTES, Part

Write = Callable[[int, Any], bool]
"""It writes a value into a row, or returns False for one that is not of the usual kind."""


def row_writer(codec: ObservationCodec, rows: np.ndarray) -> Callable[[int, Any, Any], None]:
    """Return `put(index, observation, mask)`. Anything unusual is left to the codec to judge."""

    def encode(index: int, observation: Any, mask: Any) -> None:
        codec.put(rows, index, codec.encode(observation, mask))

    encode.compilable = False  # type: ignore[attr-defined]
    if codec.tail is not None:
        return encode
    writers = tuple((path, _writer(part, codec.region(rows, part))) for path, part in codec.leaves)
    masks, has_mask_key = codec.float_region(rows)[:, : codec.mask_size], codec.has_mask_key
    if len(writers) == 1 and not (writers[0][0] or codec.mask_size):
        ((_, write),) = writers

        def put_one(index: int, observation: Any, mask: Any) -> None:
            if not write(index, observation):
                encode(index, observation, mask)

        return put_one

    def is_put(index: int, observation: Any, mask: Any) -> bool:
        for path, write in writers:
            value = observation
            for key in path:
                value = value[key]
            if not write(index, value):
                return False
        if not codec.mask_size:
            return True
        mask = observation[MASK_KEY] if has_mask_key else mask
        if is_usual := _is_an_array(mask, masks.shape[1:], "biu"):
            masks[index] = mask != 0
        return is_usual

    def put(index: int, observation: Any, mask: Any) -> None:
        try:
            is_done = is_put(index, observation, mask)
        except (LookupError, TypeError):
            is_done = False
        if not is_done:
            encode(index, observation, mask)

    return put


def _is_an_array(value: Any, shape: tuple[int, ...], kinds: str) -> bool:
    return type(value) is np.ndarray and value.shape == shape and value.dtype.kind in kinds


def _writer(part: Part, region: np.ndarray) -> Write:
    space = part.space
    if isinstance(space, spaces.Discrete):
        first, count = int(space.start), int(space.n)

        def write_one_hot(index: int, value: Any) -> bool:
            if is_usual := isinstance(value, int | np.integer) and 0 <= int(value) - first < count:
                region[index] = 0
                region[index, int(value) - first] = 1
            return is_usual

        return write_one_hot
    if part.is_one_hot:
        spans = list(zip(*(each.tolist() for each in part.categories), strict=True))

        def write_one_hots(index: int, value: Any) -> bool:
            if not _is_an_array(value, space.shape, "iu"):
                return False
            region[index], place = 0, 0
            for choice, (start, options) in zip(value.ravel().tolist(), spans, strict=True):
                if not 0 <= choice - start < options:
                    return False
                region[index, place + choice - start], place = 1, place + options
            return True

        return write_one_hots
    shape, shaped = space.shape, region.reshape(len(region), *space.shape)
    dtypes = set(BYTES) if part.is_bytes else {np.dtype(code) for code in "?bBhHiIlLqQefd"}

    def write_array(index: int, value: Any) -> bool:
        if type(value) is np.ndarray and value.shape == shape and value.dtype in dtypes:
            shaped[index] = value
            return True
        return False

    return write_array
