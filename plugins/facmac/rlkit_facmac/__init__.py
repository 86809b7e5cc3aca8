"""FACMAC for rlkit. This module is loaded by every run, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_algorithms(register: Callable[[str, Any], None]) -> None:
    spec = rlkit.AlgorithmSpec(
        "rlkit_facmac.algorithm:Facmac",
        policy="deterministic",
        keys=["tau"],
        centralized=True,
        capturable=True,
    )
    register("facmac", spec)


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("facmac", Path(__file__).parent / "conf")
