"""The hooks that a plugin can implement.

Each is given `register(name, thing)`. A `module:name` string can stand for the thing, which is
then imported only by runs that use it.
"""

from collections.abc import Callable
from typing import Any

import pluggy

PROJECT = "rlkit"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Register = Callable[[str, Any], None]


@hookspec
def register_models(register: Register) -> None:
    """Add models for `model.custom_model`: `model(spec, **custom_model_config) -> nn.Module`."""


@hookspec
def register_advantage_estimators(register: Register) -> None:
    """Add `estimator(batch, gamma, gae_lambda) -> (advantages, value_targets)`."""
