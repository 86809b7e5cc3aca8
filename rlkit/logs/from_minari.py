"""Makes logs of a Minari dataset."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.config.schema import NO_ENV, Config
from rlkit.envs.differences import space_differences
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import as_tree, leaves, spell_path
from rlkit.envs.spaces.observations import LARGE_VALUE
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.envs.spaces.written import narrowed, read_space
from rlkit.errors import ConfigError
from rlkit.importing import import_module
from rlkit.logs.logs import Logs, normalizes, require_room
from rlkit.planning.logs import is_of_first_reader

_OF_FIXED_SIZE = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def find_dataset(path: str) -> Path | None:
    """Return the data folder of the dataset at this path, or of the local one with this id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets")
    folders = (
        Path(path, "data"),
        Path(path),
        *([] if Path(path).exists() else [root / path / "data"]),
    )
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, config: Config, env: EnvInfo | None, memory: int) -> Logs:
    setting = f"data.path={config.data.path}"
    minari = import_module("minari", setting)
    with _as_config_error(f"{setting} cannot be read as a Minari dataset"):
        # Without them Minari would make the env that the dataset names, which may be any code.
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not all(metadata.get(space) for space in ("observation_space", "action_space")):
            raise ConfigError(
                f"{setting} does not state its spaces. Save it with a current Minari."
            )
        dataset = minari.MinariDataset(folder)
        if not dataset.total_steps:
            raise ConfigError(f"{setting} has no steps.")
    stated = env or _own_env(dataset, config, setting)
    if env is not None:
        own = replace(_own_env(dataset, config, setting), action_space=env.action_space)
        if found := space_differences(own, env):
            raise ConfigError(f"{setting} has other spaces than the policy: {'; '.join(found)}.")
        narrowed(dataset.action_space, env.action_space)
    logs = _read(dataset, stated, setting, memory)
    floats = stated.observations.float_region(logs.obs)
    is_wide = any(part.is_wider_than_float32 for _, part in stated.observations.leaves)
    is_large = is_wide and max(floats.max(initial=0), -floats.min(initial=0)) > LARGE_VALUE
    # A run of the first reader goes on with the rounded values that it began with.
    is_earlier = config.resume and is_of_first_reader(config)
    if env is None and is_large and normalizes(config) and not is_earlier:
        del logs, floats
        return _read(dataset, replace(stated, is_float64=True), setting, memory)
    return logs


def _own_env(dataset: Any, config: Config, setting: str) -> EnvInfo:
    own = EnvInfo(dataset.observation_space, dataset.action_space, options=SpaceOptions.of(config))
    for what, space in {"observation": own.observation_space, "action": own.action_space}.items():
        for path, part in leaves(as_tree(space)):
            if not isinstance(part, _OF_FIXED_SIZE):
                raise ConfigError(
                    f"{setting}: its {what}{spell_path(path)} is {type(part).__name__}, and logs "
                    "can hold only Box, Discrete, MultiDiscrete and MultiBinary. Save the dataset "
                    "without that part."
                )
    if config.env.id == NO_ENV and config.env.action_space:
        wanted = read_space(config.env.action_space, "env.action_space", own.actions.width)
        return replace(own, action_space=narrowed(own.action_space, wanted))
    return own


def _read(dataset: Any, env: EnvInfo, setting: str, memory: int) -> Logs:
    codec, rows = env.observations, dataset.total_steps + dataset.total_episodes
    require_room(setting, rows, codec.nbytes, memory)
    obs = np.empty((rows, *codec.shape), codec.dtype)
    action = np.zeros((rows, *env.actions.shape), env.actions.dtype)
    reward = np.zeros(rows, np.float32)
    terminated, has_action, lengths, end = np.zeros(rows, bool), np.zeros(rows, bool), [], 0
    for episode in _episodes(dataset, setting):
        count, where = len(episode), f"{setting}: episode {episode.id}"
        if end + count >= rows:
            raise ConfigError(f"{setting} has more steps than its metadata.json says.")
        with _as_config_error(f"{where} does not fit the dataset's spaces"):
            is_terminated = _is_terminated(episode, where)
            steps, legal = slice(end, end + count), np.ones((count + 1, codec.mask_size))
            obs[end : end + count + 1] = codec.encode_many(episode.observations, count + 1, legal)
            taken = env.actions.encode(episode.actions)
            action[steps] = taken.reshape(action[steps].shape)
            reward[steps] = np.reshape(episode.rewards, count)
        has_action[steps], terminated[end + count - 1] = True, is_terminated
        lengths.append(count + (not is_terminated))
        values: Any = codec.float_region(obs[end : end + lengths[-1]]), taken, reward[steps]
        if not all(np.isfinite(each).all() for each in values):
            raise ConfigError(f"{where} holds a NaN or an infinity.")
        chosen = taken.reshape(count, -1)[:, : len(env.actions.choices)]
        if ((chosen < 0) | (chosen >= env.actions.choices)).any():
            raise ConfigError(f"{where} has an action that is not in {env.action_space}.")
        end += lengths[-1]
    if not lengths:
        raise ConfigError(f"{setting} has no steps.")
    columns = (column[:end] for column in (obs, action, reward, terminated, has_action))
    return Logs(env, *columns, np.array(lengths))  # type: ignore[call-arg, arg-type]


def _episodes(dataset: Any, setting: str) -> Iterator[Any]:
    with _as_config_error(f"{setting} cannot be read as a Minari dataset"):
        yield from (episode for episode in dataset.iterate_episodes() if len(episode))


def _is_terminated(episode: Any, where: str) -> bool:
    """Steps after an end are refused, since an env that was reset would have left other rows."""
    terminations, truncations = (
        np.reshape(flags, len(episode)).astype(bool)
        for flags in (episode.terminations, episode.truncations)
    )
    if (ended := terminations | truncations)[:-1].any():
        raise ConfigError(
            f"{where} ends at step {ended.argmax() + 1} of {len(episode)}, and goes on. Save the "
            "dataset with each episode cut at its end."
        )
    return bool(terminations[-1])


@contextmanager
def _as_config_error(problem: str) -> Iterator[None]:
    """Minari and h5py raise errors of every class for a dataset that is not as they expect."""
    try:
        yield
    except (ConfigError, MemoryError):
        raise
    except Exception as error:
        raise ConfigError(f"{problem}: {type(error).__name__}: {error}") from None
