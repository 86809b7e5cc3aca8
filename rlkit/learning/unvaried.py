"""Names the features of which training has shown the policy no more than one value."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rlkit.learning.normalizers import FeatureMoments, ObservationMoments
from rlkit.messages import listed
from rlkit.models.feature_names import FeatureNames

_MOST_NAMED, _JITTER = 6, 1e-5


def unvaried_features(moments: ObservationMoments | None, columns: Sequence[str]) -> Iterator[str]:
    """Yield sentences about them. `columns` are the names that logs gave the features."""
    if moments is None or moments.count < 2:
        return
    names = FeatureNames(moments.filter.codec, columns)
    if constant := _listed(moments, names, lambda own: own.is_constant):
        yield (
            f"{constant} never varied in {moments.count:,} steps, so the policy has not learned "
            "what to do at other values."
        )
    if jittering := _listed(moments, names, _barely_varies):
        yield (
            f"{jittering} varied by under {_JITTER:g} of the declared range, and the policy takes "
            "changes that small for a signal. If they are noise, round them away in the env."
        )


def _barely_varies(moments: FeatureMoments) -> np.ndarray:
    size = np.minimum(moments.ranges, abs(moments.mean).clip(1))  # bounds are often far too wide
    return ~moments.is_constant & (moments.std < _JITTER * size)


def _listed(
    moments: ObservationMoments, names: FeatureNames, test: Callable[[FeatureMoments], np.ndarray]
) -> str:
    found = [*map(names.of_feature, _features(moments, test(moments)))]
    for block, own in enumerate(moments.items):
        if own.count > 1:
            found += map(partial(names.of_item_feature, block), _features(own, test(own)))
    return listed(found, _MOST_NAMED)


def _features(moments: FeatureMoments, is_found: np.ndarray) -> Iterator[int]:
    """Yield those that are found. A category counts as a whole, and an image's pixels do not."""
    start = 0
    for part in moments.scaler.parts:
        own = is_found[start : start + math.prod(part.shape)]
        if part.is_one_hot and own.all():
            yield start
        elif not (part.is_one_hot or part.is_image or part.is_a_stack):
            yield from (start + np.flatnonzero(own)).tolist()
        start += len(own)
