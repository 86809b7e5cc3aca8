"""The names of categories, for a policy whose spaces were made from logs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Label = str | int | float
Labels = Mapping[str, list[Label]]


def label_of(value: Any) -> str:
    """Return a category's name. A whole number has one spelling, whatever its type."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value).strip()


def to_indices(value: Any, labels: Labels, name: str) -> Any:
    """Replace the names of categories in one or more observations by their indices."""
    if isinstance(value, Mapping):
        return {key: to_indices(part, labels, f"{name}.{key}") for key, part in value.items()}
    if name not in labels:
        return value
    known, given = ([label_of(each) for each in x] for x in (labels[name], np.ravel(value)))
    if unknown := [each for each in given if each not in known]:
        raise ValueError(f"{name} is {unknown[0]!r}, and the logs had {', '.join(known)}.")
    return np.reshape([known.index(each) for each in given], np.shape(value))


def to_labels(value: Any, labels: Labels, name: str) -> Any:
    """Replace the indices of categories in one or more actions by their names."""
    if isinstance(value, Mapping):
        return {key: to_labels(part, labels, f"{name}.{key}") for key, part in value.items()}
    if name not in labels:
        return value
    return np.array(labels[name], object if isinstance(labels[name][0], str) else None)[value]
