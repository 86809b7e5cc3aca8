"""Registers `env.id=external` and `command=serve`. Every run loads it, so it imports no server."""

from collections.abc import Callable
from typing import Any

import rlkit


@rlkit.hookimpl
def register_envs(register: Callable[[str, Any], None]) -> None:
    register("external", "rlkit.server.external:External")


@rlkit.hookimpl
def register_commands(register: Callable[[str, Any], None]) -> None:
    reads = "checkpoint", "policy", "port", "evaluation.deterministic", "data.record"
    register("serve", rlkit.Command("rlkit.server.serve:serve", (*reads, "env.max_items")))
