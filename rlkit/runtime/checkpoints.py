"""Checkpoints: tensors and plain data only, so that `torch.load(weights_only=True)` opens them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from rlkit.envs.info import EnvInfo
from rlkit.version import __version__

FORMAT = 1


def write_checkpoint(
    directory: Path, state: dict[str, Any], config: dict[str, Any], env: EnvInfo
) -> Path:
    """Write the file whole or not at all, and return its path."""
    content = {
        "format": FORMAT,
        "rlkit_version": __version__,
        "config": config,
        "observation_space": _describe(env.observation_space),
        "action_space": _describe(env.action_space),
        **_on_cpu(state),
    }
    directory.mkdir(exist_ok=True)
    path = directory / f"iteration_{state['progress']['iterations']:06d}.pt"
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_cpu(entry) for name, entry in value.items()}
    return value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else value


def _describe(space: Space[Any]) -> dict[str, Any]:
    """The space's class, and the arguments that would make it again."""
    for kind, names in {
        spaces.Box: ("low", "high"),
        spaces.Discrete: ("n", "start"),
        spaces.MultiDiscrete: ("nvec", "start"),
        spaces.MultiBinary: ("n",),
    }.items():
        if isinstance(space, kind):
            arguments = {name: torch.tensor(np.array(getattr(space, name))) for name in names}
            return {"type": kind.__name__, "dtype": str(space.dtype), **arguments}
    raise TypeError(f"No description for {space}")
