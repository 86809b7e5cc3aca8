"""rlkit: reinforcement-learning experiments with exact batches.

The names in `__all__` are the public API. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlkit.errors import ConfigError, RlkitError, TrainingError
from rlkit.version import __version__

if TYPE_CHECKING:
    from rlkit.api import Result, train
    from rlkit.hookspecs import hookimpl
    from rlkit.models.policy import Policy
    from rlkit.models.spec import ModelSpec

__all__ = [
    "ConfigError",
    "ModelSpec",
    "Policy",
    "Result",
    "RlkitError",
    "TrainingError",
    "__version__",
    "hookimpl",
    "train",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "ModelSpec": "rlkit.models.spec",
    "Policy": "rlkit.models.policy",
    "Result": "rlkit.api",
    "hookimpl": "rlkit.hookspecs",
    "train": "rlkit.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlkit' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
