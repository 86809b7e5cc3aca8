"""A residual CNN for rlkit. This module is loaded by every run, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_models(register: Callable[[str, Any], None]) -> None:
    register("resnet", "rlkit_resnet.encoder:ResNet")


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("resnet", Path(__file__).parent / "conf")
