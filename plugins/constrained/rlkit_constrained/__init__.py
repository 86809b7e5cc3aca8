"""Constrained RL for rlkit. This module is loaded by every run, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_callbacks(register: Callable[[str, Any], None]) -> None:
    register("lagrangian", "rlkit_constrained.lagrangian:Lagrangian")


@rlkit.hookimpl
def register_envs(register: Callable[[str, Any], None]) -> None:
    register("rough_road", "rlkit_constrained.rough_road:RoughRoad")


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("constrained", Path(__file__).parent / "conf")
