"""rlkit: reinforcement-learning experiments with exact batches.

The names in `__all__` are the public API. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlkit.errors import ConfigError, RlkitError, TrainingError
from rlkit.version import __version__

if TYPE_CHECKING:
    from rlkit.algorithms.minibatches import Minibatch
    from rlkit.algorithms.networks import Network, Target
    from rlkit.algorithms.replaying import Draw
    from rlkit.algorithms.run import Run
    from rlkit.api import Result, train
    from rlkit.data.batch import Batch
    from rlkit.data.trajectories import Trajectory
    from rlkit.data.views import View
    from rlkit.loading import load_policy
    from rlkit.models.distributions import Distribution
    from rlkit.models.policy import Policy
    from rlkit.models.spec import ModelSpec
    from rlkit.models.whole import Model
    from rlkit.planning.algorithm import AlgorithmSpec
    from rlkit.plugins.hookspecs import hookimpl
    from rlkit.sampling.episodes import Episode

__all__ = [
    "AlgorithmSpec",
    "Batch",
    "ConfigError",
    "Distribution",
    "Draw",
    "Episode",
    "Minibatch",
    "Model",
    "ModelSpec",
    "Network",
    "Policy",
    "Result",
    "RlkitError",
    "Run",
    "Target",
    "TrainingError",
    "Trajectory",
    "View",
    "__version__",
    "hookimpl",
    "load_policy",
    "train",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "AlgorithmSpec": "rlkit.planning.algorithm",
    "Batch": "rlkit.data.batch",
    "Distribution": "rlkit.models.distributions",
    "Draw": "rlkit.algorithms.replaying",
    "Episode": "rlkit.sampling.episodes",
    "Minibatch": "rlkit.algorithms.minibatches",
    "Model": "rlkit.models.whole",
    "ModelSpec": "rlkit.models.spec",
    "Network": "rlkit.algorithms.networks",
    "Policy": "rlkit.models.policy",
    "Result": "rlkit.api",
    "Run": "rlkit.algorithms.run",
    "Target": "rlkit.algorithms.networks",
    "Trajectory": "rlkit.data.trajectories",
    "View": "rlkit.data.views",
    "hookimpl": "rlkit.plugins.hookspecs",
    "load_policy": "rlkit.loading",
    "train": "rlkit.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlkit' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
