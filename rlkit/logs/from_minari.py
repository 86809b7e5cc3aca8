"""Makes logs of a Minari dataset."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.config.schema import Config
from rlkit.envs.differences import space_differences
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.envs.spaces.written import narrowed, read_space
from rlkit.errors import ConfigError
from rlkit.importing import import_module
from rlkit.logs.logs import Logs, require_room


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
    # Without them Minari would make the env that the dataset names, which may be any code.
    if not json.loads((folder / "metadata.json").read_bytes()).keys() >= _SPACES:
        raise ConfigError(f"{setting} does not state its spaces. Save it with a current Minari.")
    dataset = import_module("minari", setting).MinariDataset(folder)
    if not dataset.total_steps:
        raise ConfigError(f"{setting} has no steps.")
    own = EnvInfo(dataset.observation_space, dataset.action_space, options=SpaceOptions.of(config))
    if env is None and config.env.action_space:
        wanted = read_space(config.env.action_space, "env.action_space", own.actions.width)
        own = replace(own, action_space=narrowed(own.action_space, wanted))
    env = env or own
    if found := space_differences(replace(own, action_space=env.action_space), env):
        raise ConfigError(f"{setting} has other spaces than the policy: {'; '.join(found)}.")
    narrowed(dataset.action_space, env.action_space)
    codec, rows = env.observations, dataset.total_steps + dataset.total_episodes
    require_room(str(config.data.path), rows, codec.nbytes, memory)
    obs = np.empty((rows, *codec.shape), codec.dtype)
    action = np.zeros((rows, *env.actions.shape), env.actions.dtype)
    reward = np.zeros(rows, np.float32)
    terminated, has_action, lengths, end = np.zeros(rows, bool), np.zeros(rows, bool), [], 0
    for episode in (episode for episode in dataset.iterate_episodes() if len(episode)):
        count, is_terminated = len(episode), bool(episode.terminations[-1])
        steps, legal = slice(end, end + count), np.ones((count + 1, codec.mask_size))
        obs[end : end + count + 1] = codec.encode_many(episode.observations, count + 1, legal)
        action[steps], reward[steps] = env.actions.encode(episode.actions), episode.rewards
        has_action[steps], terminated[end + count - 1] = True, is_terminated
        lengths.append(count + (not is_terminated))
        values: Any = codec.float_region(obs[steps]), action[steps], reward[steps]
        if not all(np.isfinite(each).all() for each in values):
            raise ConfigError(f"{setting}: episode {episode.id} holds a NaN or an infinity.")
        end += lengths[-1]
    columns = (column[:end] for column in (obs, action, reward, terminated, has_action))
    return Logs(env, *columns, np.array(lengths))  # type: ignore[call-arg, arg-type]


_SPACES = {"observation_space", "action_space"}
