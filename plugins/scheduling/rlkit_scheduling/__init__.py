"""Job-shop scheduling for rlkit. Every run loads this module, so it imports nothing heavy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlkit


@rlkit.hookimpl
def register_envs(register: Callable[[str, Any], None]) -> None:
    register("job_shop", "rlkit_scheduling.job_shop:JobShop")
    register("flexible_job_shop", "rlkit_scheduling.flexible:FlexibleJobShop")


@rlkit.hookimpl
def register_config_dirs(register: Callable[[str, Any], None]) -> None:
    register("scheduling", Path(__file__).parent / "conf")
