"""Vector envs that take and return torch tensors. This module does without importing torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from rlkit.envs.reports import SUCCESS_KEYS, find, names_in
from rlkit.messages import logger


def final_observations(info: Mapping[str, Any]) -> Any:
    """Return the final observations under Gymnasium's or ManiSkill's name, or None."""
    return info.get("final_obs", info.get("final_observation"))


def step_entry(info: Mapping[str, Any], key: str, ended: Any) -> Any:
    """Return an info entry for each copy, or None. Restarted copies have theirs in `final_info`."""
    now, final = find(info, key), find(info.get("final_info"), key)
    if final is None:
        return now
    return final.reshape(-1).where(ended, 0 if now is None else now.reshape(-1))


def warn_of_missing_final_observations() -> None:
    logger.info(
        "the tensor env truncated an episode without info['final_obs'], so such episodes "
        "bootstrap from their last observation. For the true value, give a row for each copy there."
    )


def on_host(value: Any) -> Any:
    """Copy a tensor, or a mapping of tensors, to NumPy."""
    if hasattr(value, "items"):
        return {key: on_host(part) for key, part in value.items()}
    return value.detach().to("cpu", copy=True).numpy() if hasattr(value, "cpu") else value


class OnHost(VectorWrapper):
    """A tensor env on NumPy arrays, at the price of copies to and from its device."""

    def __init__(self, env: Any, info_keys: Sequence[str]) -> None:
        super().__init__(env)
        self._wanted = *info_keys, *SUCCESS_KEYS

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
        ended = (results[1].bool() | results[2].bool()).reshape(-1)
        entries = {key: step_entry(info, key, ended) for key in self._wanted}
        by_copy = dict.fromkeys(names_in(info) if self._wanted[2:] else (), 0)  # only their names
        by_copy |= {key: on_host(entry) for key, entry in entries.items() if entry is not None}
        finals = {"final_obs": {copy: _row(final, copy) for copy in cut_short}}
        return self._latest, reward, terminated, truncated, by_copy | finals


class Lent(VectorWrapper):
    """An env that its borrower does not close."""

    def close(self, **kwargs: Any) -> None:
        pass


def _row(arrays: Any, index: int) -> Any:
    if isinstance(arrays, dict):
        return {key: _row(part, index) for key, part in arrays.items()}
    return arrays[index]
