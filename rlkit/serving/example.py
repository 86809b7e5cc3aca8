"""A made-up call of a served policy, from which MLflow takes its signature."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.envs.examples import example_observation
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.labels import to_labels
from rlkit.envs.spaces.nested import at, leaf_name, leaves
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.parts import Part
from rlkit.models.feature_names import FeatureNames


def example_call(env: EnvInfo, columns: Sequence[str], means: np.ndarray | None) -> dict[str, Any]:
    """Return an input and an output of one row as plain data, and the types of any arrays.

    Numbers are the `means` of the training's features where those are known.
    """
    codec, labels = env.observations, env.options.labels
    observation = {"": example_observation(env, np.random.default_rng(0))}
    for path, part in codec.leaves:
        *parents, key = "", *path
        parent = at(observation, tuple(parents))
        if means is not None and part.holds_floats and isinstance(parent, dict):
            parent[key] = means[part.span].reshape(part.space.shape).astype(part.space.dtype)
    row, is_an_array = to_labels(observation[""], labels, "obs"), False
    if not isinstance(row, dict):
        named = FeatureNames(codec, columns).columns
        if named and isinstance(codec.tree, Part):
            row = dict(zip(named[codec.tree], np.ravel(row), strict=True))
        elif isinstance(codec.tree, list):
            row = {leaf_name("obs", path): at(row, path) for path, _ in leaves(codec.tree)}
        elif env.has_mask_method:
            row = {"obs": row}
        else:
            is_an_array = isinstance(codec.tree, Part)
    if isinstance(row, dict) and env.has_separate_masks:
        row[MASK_KEY] = np.ones(codec.mask_size, bool) if codec.mask_size else True
    (action,) = env.actions.decode_each(np.zeros((1, *env.actions.shape), env.actions.dtype))
    action = to_labels(action, labels, "action")
    return {
        "input": [_plain(row)],
        "input_dtype": str(np.asarray(row).dtype) if is_an_array else None,
        "output": [_plain(action)],
        "output_dtype": None if env.action_space.shape is None else np.array([action]).dtype.str,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
