"""Imitation for rlkit. This module is loaded by every run, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_algorithms(register: Callable[[str, Any], None]) -> None:
    register("bc", "rlkit_imitation.cloning:BehaviourCloning")


@rlkit.hookimpl
def register_envs(register: Callable[[str, Any], None]) -> None:
    register("minari", "rlkit_imitation.playback:make_env")


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("imitation", Path(__file__).parent / "conf")
