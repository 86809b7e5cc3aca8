"""Observations whose values come by name: data frames, their rows, and dicts."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from rlkit.envs.spaces.collections import Collection as CollectionPart
from rlkit.envs.spaces.nested import Path, dotted, is_under, leaves, map_leaves
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.options import LONE_OBSERVATION
from rlkit.envs.spaces.parts import Part
from rlkit.errors import did_you_mean
from rlkit.logs.names import are_numbered, by_its_numbers, plain_name
from rlkit.messages import logger
from rlkit.models.feature_names import FeatureNames

if TYPE_CHECKING:
    from rlkit.logs.tables import Table

_ROOT = r"obs(?:ervation)?"
_USUAL_NAME = rf"{_ROOT}[._ \[]\S*"
_MOST_LISTED = 12

Source = tuple[Any, ...] | list[Any]
"""A tuple of the one column that holds a whole part, or a list with a column for each value."""


def table_columns(given: Any) -> dict[Any, np.ndarray] | None:
    """Return the columns of a pandas, Polars or Arrow table, or of a structured array."""
    if isinstance(given, np.ndarray):
        names: Any = given.dtype.names if given.ndim else None
    else:
        names = given.column_names if hasattr(type(given), "column_names") else None
        names = given.columns if names is None and hasattr(type(given), "columns") else names
    if names is None:
        return None
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The observations have two columns called {twice[0]}. Remove one.")
    return {name: np.asarray(given[name]) for name in names}


def table_rows(columns: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    """Split columns, or a vector env's Dict observations, into a dict for each row."""
    split = [table_rows(x) if isinstance(x, Mapping) else x for x in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*split, strict=True)]


def named_values(given: Any) -> Mapping[Any, Any] | None:
    """Return a mapping, a pandas Series or a row of a table as a mapping, and else None."""
    if isinstance(given, Mapping):
        return given
    if isinstance(given, np.void):
        return dict(zip(given.dtype.names or (), given.item(), strict=True))
    return given.to_dict() if hasattr(given, "to_dict") and np.ndim(given) == 1 else None


class NamedReader:
    """Puts values that come by name where the observation space has them."""

    def __init__(self, names: FeatureNames, optional: Collection[str]) -> None:
        """The `optional` keys of a Dict observation may be left out."""
        self._names, self._optional, self._codec = names, optional, names.codec
        self._keys_of_arrays = [x[0] for x, part in self._codec.leaves if x and part.space.shape]
        self._keys_of_numbers = [
            x[0] for x, part in self._codec.leaves if len(x) == 1 and isinstance(part.space, Box)
        ]
        self._latest: tuple[Any, dict[Any, Source]] = None, {}
        self._has_noted_positions = False

    def read(self, given: Any, mask: Any) -> tuple[Any, Any]:
        """Return one or more observations as an env gives them, and the mask given or found."""
        if isinstance(self._codec.tree, CollectionPart):  # any names are those of its items' parts
            return given, mask
        table = table_columns(given)
        if (values := named_values(given) if table is None else table) is None:
            return given, mask
        if table is not None and self._codec.is_ragged:
            return table_rows(table), mask
        if table is None and self._is_as_an_env_gives_it(values):
            for key in (key for key in self._keys_of_numbers if key in values):
                _numbers(key, values[key])
            return values, mask
        header, sources = self._latest
        if header != tuple(values):
            self._latest = _, sources = tuple(values), self._sources(values)
        rows = None if table is None else len(next(iter(table.values())))
        if rows == 0:
            raise ValueError("The table of observations has no rows.")
        if MASK_KEY in sources and (mask is None or self._codec.has_mask_key):
            shape = (self._codec.mask_size,)
            mask = _gathered(values, sources[MASK_KEY], shape, rows, are_numbers=True)

        def gather(part: Any) -> Any:
            if not isinstance(part, Part):
                return values[sources[part][0]]
            return _gathered(values, sources[part], part.space.shape, rows, not part.is_one_hot)

        tree = self._codec.tree
        if not isinstance(tree, dict):
            return map_leaves(gather, tree, tuple), mask
        found = (key for key in tree if all(part in sources for _, part in leaves(tree[key])))
        observation = {key: map_leaves(gather, tree[key], tuple) for key in found}
        if self._codec.has_mask_key and mask is not None:
            observation[MASK_KEY] = mask
        return observation, mask

    def columns_in(self, table: "Table") -> dict[Any, list[str]]:
        """Return the columns of a file that hold each part's values. None goes by its position."""
        found = {}
        masks = _mask_columns(table.listed)
        given = [name for name in table.listed if name not in masks]
        for path, part in leaves(self._codec.tree):
            if not is_under(path, self._optional):
                size, own = math.prod(part.space.shape), dotted(path, LONE_OBSERVATION)
                nested = [] if part in self._names.columns else table.columns_called(own)
                found[part] = nested if len(nested) == size else self._source(given, path, part)
                if len(found[part]) != size:
                    raise ValueError(f"{found[part][0]} is one column, and needs {size} values.")
        return {part: list(names) for part, names in found.items()}

    def _is_as_an_env_gives_it(self, values: Mapping[Any, Any]) -> bool:
        tree, own_mask = self._codec.tree, {MASK_KEY} if self._codec.has_mask_key else set()
        return (
            isinstance(tree, dict)
            and all(key in values or key in self._optional for key in tree)
            and not any(np.isscalar(values.get(key)) for key in self._keys_of_arrays)
            and not (
                self._codec.has_masks and _mask_columns(values.keys() - tree.keys() - own_mask)
            )
        )

    def _sources(self, given: Collection[Any]) -> dict[Any, Source]:
        """Return the columns of each part, and of any mask."""
        sources: dict[Any, Source] = {}
        if (masks := _mask_columns(given)) and self._codec.has_masks:
            sources[MASK_KEY] = masks
        given = [name for name in given if name not in masks]
        for path, part in leaves(self._codec.tree):
            try:
                sources[part] = self._source(given, path, part, by_position=True)
            except ValueError:
                if not is_under(path, self._optional):
                    raise
        return sources

    def _source(self, given: list[Any], path: Path, part: Any, by_position: bool = False) -> Source:
        size = math.prod(part.space.shape or ())
        is_an_array = not path and isinstance(part, Part)
        if is_an_array and {*map(str, given)} == {*map(str, range(size))}:
            return sorted(given, key=int)  # a frame that was made from an array
        known = self._names.columns.get(part, [])
        alike: dict[str, list[Any]] = {}
        for name in given if known else ():
            alike.setdefault(plain_name(name), []).append(name)
        found = [_at_most_one(alike.get(plain_name(name), ())) for name in known]
        if known and all(found):
            return [name for (name,) in found]
        own = re.escape(plain_name(dotted(path, "")))
        stem = rf"(?:{_ROOT}\.)?{own}" if path else _ROOT
        if whole := _whole(given, stem):
            return whole
        if len(numbered := _numbered(given, stem)) == size:
            return numbered
        usual = [name for name in given if re.fullmatch(_USUAL_NAME, plain_name(name))]
        if is_an_array and not known and len(usual) == size and are_numbered(usual):
            return sorted(usual, key=by_its_numbers)  # as the reader of logs orders them
        if by_position and is_an_array and not (known or numbered) and len(given) in (1, size):
            return self._by_position(given, size)
        missing = [name for name, match in zip(known, found, strict=True) if not match]
        name = missing[0] if missing else dotted(path, LONE_OBSERVATION)
        hint = did_you_mean(name, list(map(str, given)))
        if size > 1 and not missing:
            name = f"{name}, nor {name}_0 to {name}_{size - 1}"
        listed = ", ".join([*map(str, given[:_MOST_LISTED]), *["..."][: len(given) > _MOST_LISTED]])
        raise ValueError(f"The observation has no {name}.{hint} It has: {listed or 'nothing'}.")

    def _by_position(self, given: list[Any], size: int) -> Source:
        if len(given) > 1 and not self._has_noted_positions:
            self._has_noted_positions = True
            logger.info(
                "this policy's env did not name its features, so the columns are read in their "
                f"order. To have them read by name, call them obs_0 to obs_{size - 1}."
            )
        return given if len(given) == size else tuple(given)


def _mask_columns(given: Collection[Any]) -> Source:
    return _whole(given, MASK_KEY) or _numbered(given, MASK_KEY)


def _whole(given: Collection[Any], pattern: str) -> tuple[Any, ...]:
    """Return the one column whose plain name matches, or none."""
    return _at_most_one([name for name in given if re.fullmatch(pattern, plain_name(name))])


def _at_most_one(found: Sequence[Any]) -> tuple[Any, ...]:
    if len(found) > 1:
        raise ValueError(f"The observation has both {found[0]!r} and {found[1]!r}. Remove one.")
    return tuple(found)


def _numbered(given: Collection[Any], stem: str) -> list[Any]:
    """Return the columns such as `obs_0` and `obs_1`, in the order of their numbers."""
    matches = {name: re.fullmatch(rf"{stem}[._ \[]?(\d+)\]?", plain_name(name)) for name in given}
    numbers = {name: int(match[1]) for name, match in matches.items() if match}
    return sorted(numbers, key=numbers.__getitem__)


def _gathered(
    values: Mapping[Any, Any],
    source: Source,
    shape: tuple[int, ...],
    rows: int | None,
    are_numbers: bool,
) -> Any:
    """Return one part, of one observation or of several. `rows` is their number in a table."""
    if isinstance(source, tuple) and rows is None:
        return np.atleast_1d(values[source[0]]) if shape == (1,) else values[source[0]]
    columns = [_numbers(name, values[name]) if are_numbers else values[name] for name in source]
    stacked = np.array(list(columns[0])) if isinstance(source, tuple) else np.stack(columns, -1)
    leading = np.shape(columns[0]) if rows is None else (rows,)
    is_flat = stacked.shape[len(leading) :] in ((), (math.prod(shape),))
    fits = is_flat and stacked.size == math.prod(leading + shape)
    return stacked.reshape(leading + shape) if fits else stacked  # the codec names a misfit


def _numbers(name: Any, column: Any) -> np.ndarray:
    array = np.asarray(column)
    # `1.500` may be 1500, as it was in the logs.
    if array.dtype.kind in "OUS" and (
        text := next((x for x in array.flat if isinstance(x, str)), None)
    ):
        raise ValueError(f"{name} should hold numbers, and has the text {str(text)!r}. Convert it.")
    try:
        return array if array.dtype.kind in "fiub" else np.array(array.tolist(), float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} should hold numbers: {error}.") from None
