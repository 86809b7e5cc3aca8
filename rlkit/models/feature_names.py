"""The names of an observation's values, for messages and for reading tables by their columns."""

import math
from collections.abc import Sequence

import numpy as np

from rlkit.envs.spaces.nested import Path, leaves, spell_path
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.spaces.parts import Part
from rlkit.logs.names import plain_name


class FeatureNames:
    """Says which value of the observation a stored feature is."""

    def __init__(self, codec: ObservationCodec, columns: Sequence[str] = ()) -> None:
        """`columns` are those of the logs that the policy learned from: `data.columns.obs`."""
        self.codec = codec
        self.columns: dict[Part, list[str]] = {}
        """Each part's, if they are known."""
        parts = [(path, part) for path, part in leaves(codec.tree) if isinstance(part, Part)]
        sizes = [math.prod(part.space.shape) for _, part in parts]
        keys = [str(path[0]) for path, _ in parts if len(path) == 1]
        if sum(sizes) == len(columns):
            are_keys = sorted(map(plain_name, keys)) == sorted(map(plain_name, columns))
            remaining = iter(keys if are_keys else columns)
            for (_, part), size in zip(parts, sizes, strict=True):
                self.columns[part] = [next(remaining) for _ in range(size)]

    def of_feature(self, feature: int) -> str:
        """Name one of the features that have a fixed place."""
        for path, part in self.codec.leaves:
            if part.start <= feature < part.span.stop:
                index = feature - part.start
                if part.is_one_hot:
                    return f"observation{spell_path(path)}"
                if part in self.columns:
                    return self.columns[part][index]
                return f"observation{_spell_value(path, part, index)}"
        assert self.codec.state is not None
        return f"state[{feature - self.codec.state.start}]"

    def of_item_feature(self, block: int, feature: int) -> str:
        """Name one of the features that the items of a block have."""
        path, noun, own = self.codec.block_features[block]
        for inner, part in own.leaves:
            if feature < (size := math.prod(part.shape)):
                value = _spell_value(inner, part, feature)
                return f"observation{spell_path(path)}.{noun}[:]{value}"
            feature -= size
        raise IndexError(feature)

    def of_column(self, stored: np.ndarray, column: int) -> str:
        """Name what one stored row holds at this place among its floats."""
        if self.codec.tail is None or column < self.codec.floats:
            return self.of_feature(column - self.codec.mask_size)
        return self.of_item_feature(*self.codec.tail.feature_at(stored, column))

    def require_finite(self, stored: np.ndarray) -> None:
        """Raise a ValueError that names the first value in these stored rows that is not finite."""
        codec = self.codec
        floats = stored if codec.tail else codec.float_region(stored)
        if math.isfinite(np.vdot(floats, floats)) or np.isfinite(floats).all():
            return
        row, column = np.argwhere(~np.isfinite(floats))[0]
        name, value = self.of_column(stored[row], column), floats[row, column]
        what = "NaN" if np.isnan(value) else f"infinite, or too large for {floats.dtype}"
        where = f" in row {row}" if len(stored) > 1 else ""
        raise ValueError(f"{name} is {what}{where}. A policy acts only on finite numbers.")


def _spell_value(path: Path, part: Part, index: int) -> str:
    place = () if part.is_one_hot else np.unravel_index(index, part.space.shape)
    return spell_path(path) + (f"[{', '.join(map(str, place))}]" if place else "")
