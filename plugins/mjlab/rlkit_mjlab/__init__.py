"""mjlab for rlkit. This module is loaded by every run, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_envs(register: Callable[[str, Any], None]) -> None:
    register("mjlab", "rlkit_mjlab.env:make")


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("mjlab", Path(__file__).parent / "conf")
