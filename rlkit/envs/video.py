"""Filming one episode."""

import logging
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.importing import import_module

_FORMATS = ".mp4", ".gif"


def for_rendering(config: Config) -> Config:
    """Return the config of an env that draws into arrays, and let it do so without a screen."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for one
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("MUJOCO_GL", "egl")  # and so does MuJoCo
    # Hydra prints every library's INFO lines, and this one names the modules that it lacks.
    logging.getLogger("OpenGL").setLevel(logging.WARNING)
    kwargs = config.env.kwargs | {"render_mode": "rgb_array"}
    return replace(config, env=replace(config.env, kwargs=kwargs))


class Camera:
    """Films the first env that it is pointed at, or the first copy of a vector env."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        if self._path.suffix not in _FORMATS:
            raise ConfigError(f"evaluation.video={path}: the name must end in .mp4 or .gif.")
        if self._path.exists():
            raise ConfigError(f"evaluation.video={path} exists. Remove it, or choose another name.")
        self._imageio = import_module("imageio.v2", "evaluation.video")
        self._env: Any = None
        self._writer: Any = None

    def point_at(self, env: Any) -> Any:
        self._env = env if self._env is None else self._env
        return env

    def shoot(self) -> None:
        frame = self._env.render()
        frame = frame[0] if isinstance(frame, list | tuple) else frame
        if not isinstance(frame, np.ndarray):
            raise ConfigError("evaluation.video: the env does not render in rgb_array mode.")
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            rate = getattr(self._env, "metadata", {}).get("render_fps") or 30
            is_gif = self._path.suffix == ".gif"
            options = {"duration": 1000 / rate} if is_gif else {"fps": rate, "macro_block_size": 2}
            self._writer = self._imageio.get_writer(self._path, mode="I", **options)
        self._writer.append_data(frame)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._writer is not None:
            self._writer.close()
