"""A Minari dataset as an env, so that batches, views and memories are made as for any other."""

import sys
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import batch_space, iterate

import rlkit

_MOST_STEPS = 2**24  # a step's number travels as a float32


class Demonstrations:
    """A whole dataset, in memory."""

    def __init__(self, dataset: minari.MinariDataset) -> None:
        if not 0 < dataset.total_steps <= _MOST_STEPS:
            raise rlkit.ConfigError(
                f"env.kwargs.dataset={dataset.id} has {dataset.total_steps:,} steps, and can have "
                f"from 1 to {_MOST_STEPS:,}."
            )
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self.episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
        self.first_rows = np.cumsum([0, *map(len, self.episodes)])


_open: WeakValueDictionary[str, Demonstrations] = WeakValueDictionary()


class Playback(gym.Env[Any, Any]):
    """Plays random episodes, whatever it is told. `info["row"]` is the step's number among all."""

    metadata = {"playback": True}  # noqa: RUF012

    def __init__(self, demonstrations: Demonstrations) -> None:
        self.demonstrations = demonstrations
        self.observation_space = demonstrations.observation_space
        self.action_space = demonstrations.action_space
        self._batched = batch_space(self.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        index = self.np_random.integers(len(self.demonstrations.episodes))
        self._episode, self._step = self.demonstrations.episodes[index], 0
        self._first_row = self.demonstrations.first_rows[index]
        self._observations = iterate(self._batched, self._episode.observations)
        return next(self._observations), {}

    def step(self, action: Any) -> Any:
        episode, step = self._episode, self._step
        self._step += 1
        is_last, info = self._step == len(episode), {"row": self._first_row + step}
        terminated = is_last and bool(episode.terminations[step])
        ends = terminated, is_last and not terminated
        return next(self._observations), float(episode.rewards[step]), *ends, info


def _refuse_unknown_code(dataset: str, spec: EnvSpec) -> None:
    """A dataset may name a registered env, Gymnasium's wrappers and what is imported already."""
    registered = {str(each.entry_point) for each in gym.registry.values()}
    for name in (str(spec.entry_point), *(each.entry_point for each in spec.additional_wrappers)):
        module, _, attribute = name.partition(":")
        kind = getattr(sys.modules.get(module), attribute, None)
        if name not in registered and not (isinstance(kind, type) and issubclass(kind, gym.Env)):
            raise rlkit.ConfigError(
                f"env.kwargs.dataset={dataset} would import {name}. If you trust that, add "
                f"plugins=[{module}]. Or name an env yourself, with env.kwargs.live_id=ID."
            )


def make_env(dataset: str = "", live: bool = False, live_id: str = "") -> gym.Env[Any, Any]:
    """With `live`, the env that the dataset was recorded in, or the Gymnasium env `live_id`."""
    if live and live_id:
        return gym.make(live_id)
    try:
        found = minari.load_dataset(dataset)
    except (FileNotFoundError, ValueError):
        raise rlkit.ConfigError(
            f"env.kwargs.dataset={dataset}: Minari has no such dataset here. `minari list local` "
            "shows those that it has, and `minari download ID` fetches one."
        ) from None
    if live and not found.storage.metadata.keys() & {"env_spec", "eval_env_spec"}:
        raise rlkit.ConfigError(
            f"env.kwargs.dataset={dataset} does not say which env it was recorded in. Name that "
            "with env.kwargs.live_id=ID."
        )
    if live:
        has_own = "eval_env_spec" in found.storage.metadata
        spec = EnvSpec.from_json(found.storage.metadata["eval_env_spec" if has_own else "env_spec"])
        _refuse_unknown_code(dataset, spec)
        return found.recover_environment(eval_env=has_own)
    key = str(found.storage.data_path)
    demonstrations = _open[key] = _open.get(key) or Demonstrations(found)
    return Playback(demonstrations)
