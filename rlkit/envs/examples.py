"""Made-up observations, for timing a model and for checking an exported one."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.collections import is_text
from rlkit.envs.spaces.observations import MASK_KEY

_HUGE, _MOST_ITEMS = 1e6, 12


def example_observation(env: EnvInfo, rng: np.random.Generator) -> Any:
    """Return one in which every action is legal."""
    pointers = [link.options for link in env.chain.pointers] if env.chain else []
    most = min(_MOST_ITEMS, env.options.max_items, *pointers)
    observation = _example(env.observation_space, rng, most)
    if env.observations.has_mask_key:
        observation[MASK_KEY] = None if env.chain else np.ones(env.observations.mask_size)
    return observation


def _example(space: Space[Any], rng: np.random.Generator, most: int, *rows: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _example(part, rng, most, *rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_example(part, rng, most, *rows) for part in space)
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        space.seed(int(rng.integers(2**31)))
        samples = np.array([_tamed(space, rng) for _ in range(rows[0] if rows else 1)])
        return samples if rows else samples[0]
    count = int(rng.integers(most)) + 1
    if isinstance(space, spaces.Sequence):
        if space.stack:
            return _example(space.feature_space, rng, most, count)
        return tuple(_example(space.feature_space, rng, most) for _ in range(count))
    if isinstance(space, spaces.Graph):
        nodes, edges = _example(space.node_space, rng, most, count), None
        if space.edge_space is not None:
            edges = _example(space.edge_space, rng, most, count)
        return spaces.GraphInstance(nodes, edges, rng.integers(count, size=(count, 2)))
    return " ".join(map(str, rng.integers(100, size=count))) if is_text(space) else None


def _tamed(space: Any, rng: np.random.Generator) -> Any:
    """Envs often write the largest float where they mean no bound, and no network is fed that."""
    sample = space.sample()
    if not np.issubdtype(space.dtype, np.floating):
        return sample
    ordinary = rng.normal(size=space.shape).clip(space.low, space.high)
    return np.where(np.abs(sample) < _HUGE, sample, ordinary).astype(space.dtype)
