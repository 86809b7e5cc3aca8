"""The checkpoint format: a dict of tensors and plain data, saved by torch."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.runtime.atomic import write_atomically
from rlkit.version import __version__

FORMAT = 1

_SPACE_ARGUMENTS = {
    spaces.Box: ("low", "high"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


class DamagedCheckpointError(ConfigError):
    pass


def header(config: dict[str, Any], env: EnvInfo) -> dict[str, Any]:
    """What makes a checkpoint stand on its own, beside the trainer's state."""
    return {
        "format": FORMAT,
        "rlkit_version": __version__,
        "config": config,
        "env": {
            "observation_space": _describe(env.observation_space),
            "action_space": _describe(env.action_space),
            "has_mask_method": env.has_mask_method,
        },
    }


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not look at the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
        written_as = int(content["format"])
    except Exception as error:  # what damage raises depends on where it is
        raise DamagedCheckpointError(
            f"{path} is damaged, or is not an rlkit checkpoint ({type(error).__name__})."
        ) from None
    if written_as > FORMAT:
        raise ConfigError(
            f"{path} has format {written_as}, and rlkit {__version__} reads up to {FORMAT}. "
            "Upgrade rlkit."
        )
    return content


def _describe(space: Space[Any]) -> dict[str, Any]:
    """The space's class, and the arguments that would make it again."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: _describe(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_describe(part) for part in space]}
    kind, names = next(entry for entry in _SPACE_ARGUMENTS.items() if isinstance(space, entry[0]))
    arguments = {name: torch.from_numpy(np.array(getattr(space, name))) for name in names}
    return {"type": kind.__name__, "dtype": str(space.dtype), **arguments}


def env_of(content: dict[str, Any]) -> EnvInfo:
    env = content["env"]
    both = map(_rebuild, (env["observation_space"], env["action_space"]))
    return EnvInfo(next(both), next(both), has_mask_method=env["has_mask_method"])


def _rebuild(described: dict[str, Any]) -> Space[Any]:
    if described["type"] == "Dict":
        return spaces.Dict([(key, _rebuild(part)) for key, part in described["spaces"].items()])
    if described["type"] == "Tuple":
        return spaces.Tuple(map(_rebuild, described["spaces"]))
    if described["type"] == "MultiBinary":
        return spaces.MultiBinary(described["n"].tolist())
    kind, names = next(e for e in _SPACE_ARGUMENTS.items() if e[0].__name__ == described["type"])
    arguments = {name: described[name].numpy() for name in names}
    if kind is spaces.Discrete:
        return spaces.Discrete(int(arguments["n"]), start=int(arguments["start"]))
    return kind(**arguments, dtype=np.dtype(described["dtype"]))
