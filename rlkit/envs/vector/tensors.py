"""Vector envs that take and return torch tensors. This module does without importing torch."""

import sys
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import VectorWrapper

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import SUCCESS_KEYS, find, names_in
from rlkit.envs.spaces.nested import map_leaves
from rlkit.errors import TrainingError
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


def needs_final(env: EnvInfo, terminated: Any, truncated: Any) -> Any:
    """Return the copies whose final observations are read."""
    return terminated | truncated if env.keeps_terminal_obs else truncated & ~terminated


def do_without_final_observations(env: EnvInfo, is_news: bool) -> None:
    if env.keeps_terminal_obs:
        raise TrainingError(
            "The tensor env ended an episode without info['final_obs'], which algorithm.hindsight "
            "and transform_draw read. Give a row for each copy there."
        )
    if is_news:
        logger.info(
            "the tensor env truncated an episode without info['final_obs'], so such episodes "
            "bootstrap from their last observation. For the true value, give a row for each copy "
            "there."
        )


def as_tensors(actions: Any, space: Space[Any], like: Any) -> Any:
    """Copy actions to the device of `like`: a Box's as float32, and choices as int64."""
    if isinstance(space, spaces.Dict):
        return {key: as_tensors(actions[key], part, like) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(as_tensors(*pair, like) for pair in zip(actions, space, strict=True))
    torch = sys.modules["torch"]
    kind = torch.float32 if isinstance(space, spaces.Box) else torch.long
    return torch.as_tensor(actions, device=like.device).to(kind, copy=True)


def on_host(value: Any) -> Any:
    """Copy a tensor, or a mapping of tensors, to NumPy."""
    if hasattr(value, "items"):
        return {key: on_host(part) for key, part in value.items()}
    return value.detach().to("cpu", copy=True).numpy() if hasattr(value, "cpu") else value


class OnHost(VectorWrapper):
    """A tensor env on NumPy arrays, at the price of copies to and from its device."""

    def __init__(self, env: Any, about: EnvInfo) -> None:
        super().__init__(env)
        self._about, self._wanted = about, (*about.info_keys, *SUCCESS_KEYS)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._like = observations = self.env.reset(seed=seed, options=options)[0]
        while hasattr(self._like, "values") and not hasattr(self._like, "dtype"):
            self._like = next(iter(self._like.values()))
        self._latest = on_host(observations)
        self._expects_finals = self.metadata.get("gives_final_obs", True)
        return self._latest, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        actions = as_tensors(actions, self.single_action_space, self._like)
        observations, *results, info = self.env.step(actions)
        reward, terminated, truncated = (on_host(x).reshape(self.num_envs) for x in results)
        is_read = needs_final(self._about, terminated.astype(bool), truncated.astype(bool))
        final = final_observations(info) if (read := np.flatnonzero(is_read).tolist()) else None
        if read and final is None:
            do_without_final_observations(self._about, self._expects_finals)
            self._expects_finals = False
        final = self._latest if final is None else on_host(final)
        self._latest = on_host(observations)
        ended = (results[1].bool() | results[2].bool()).reshape(-1)
        entries = {key: step_entry(info, key, ended) for key in self._wanted}
        by_copy = dict.fromkeys(names_in(info) if self._wanted[2:] else (), 0)  # only their names
        by_copy |= {key: on_host(entry) for key, entry in entries.items() if entry is not None}
        finals = {"final_obs": {copy: map_leaves(itemgetter(copy), final) for copy in read}}
        return self._latest, reward, terminated, truncated, by_copy | finals


class Lent(VectorWrapper):
    """An env that its borrower does not close."""

    def close(self, **kwargs: Any) -> None:
        pass
