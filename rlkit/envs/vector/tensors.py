"""Vector envs that take and return torch tensors. This module does without importing torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from rlkit.errors import warn


def final_observations(info: Mapping[str, Any]) -> Any:
    """A row for every copy, under Gymnasium's name or ManiSkill's, or None."""
    return info.get("final_obs", info.get("final_observation"))


def warn_of_missing_final_observations() -> None:
    warn(
        "Notice: the tensor env truncated an episode without info['final_obs'], so such episodes "
        "bootstrap from their last observation. For the true value, give a row for each copy there."
    )


def on_host(value: Any) -> Any:
    """A copy as NumPy arrays, of a tensor or of a mapping of them."""
    if hasattr(value, "items"):
        return {key: on_host(part) for key, part in value.items()}
    return value.detach().to("cpu", copy=True).numpy() if hasattr(value, "cpu") else value


class OnHost(VectorWrapper):
    """A tensor env on NumPy arrays, at the price of copies to and from its device."""

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._like = observations = self.env.reset(seed=seed, options=options)[0]
        while hasattr(self._like, "values") and not hasattr(self._like, "dtype"):
            self._like = next(iter(self._like.values()))
        self._latest = on_host(observations)
        self._expects_finals = self.metadata.get("gives_final_obs", True)
        return self._latest, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        empty = self._like.new_empty(0)
        kind = empty.long() if actions.dtype.kind == "i" else empty.float()
        observations, *results, info = self.env.step(kind.new_tensor(actions))
        reward, terminated, truncated = (on_host(x).reshape(self.num_envs) for x in results)
        cut_short = np.flatnonzero(truncated.astype(bool) & ~terminated.astype(bool)).tolist()
        final = final_observations(info) if cut_short else None
        if cut_short and final is None and self._expects_finals:
            self._expects_finals = False
            warn_of_missing_final_observations()
        final = self._latest if final is None else on_host(final)
        self._latest = on_host(observations)
        by_copy = {"final_obs": {copy: _row(final, copy) for copy in cut_short}, "final_info": {}}
        return self._latest, reward, terminated, truncated, by_copy


class Lent(VectorWrapper):
    """An env that its borrower does not close."""

    def close(self, **kwargs: Any) -> None:
        pass


def _row(arrays: Any, index: int) -> Any:
    if isinstance(arrays, dict):
        return {key: _row(part, index) for key, part in arrays.items()}
    return arrays[index]
