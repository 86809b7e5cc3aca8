"""rlkit: reinforcement-learning experiments with exact batches.

The names in `__all__` and in `rlkit.testing` are the public API. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlkit.errors import ConfigError, RlkitError, TrainingError
from rlkit.version import __version__

if TYPE_CHECKING:
    from rlkit.data.batch import Batch
    from rlkit.data.drawn import DrawnSteps
    from rlkit.data.trajectories import Trajectory
    from rlkit.data.views import View
    from rlkit.envs.asynchronous import Abandoned, AsyncEnv, Started, Stepped
    from rlkit.envs.compiled import CompiledEnvs, EnvMismatchError, Obstacle, Wanted
    from rlkit.envs.native import EnvBuffers, NativeEnv, NativeStep
    from rlkit.envs.spaces.adapters import SpaceAdapter
    from rlkit.envs.spaces.collections import CollectionShape
    from rlkit.inference.loading import load_policy
    from rlkit.inference.policy import Policy
    from rlkit.learning.minibatches import Draw, Minibatch
    from rlkit.learning.networks import Network, Target
    from rlkit.learning.run import Run
    from rlkit.learning.value_head import ValueHead
    from rlkit.logs.writer import LogWriter
    from rlkit.models.distributions import Distribution
    from rlkit.models.exploration import EpsilonGreedy, Noisy, Squashed
    from rlkit.models.heads import Heads, ModelSpec
    from rlkit.models.memory import Memory
    from rlkit.models.whole import Model
    from rlkit.planning.algorithm import AlgorithmSpec, HeadsSpec, Key
    from rlkit.plugins.commands import Command, Invocation
    from rlkit.plugins.hookspecs import hookimpl
    from rlkit.report.frame import load_runs
    from rlkit.sampling.episodes import Episode
    from rlkit.server.client import Client
    from rlkit.training.result import Result
    from rlkit.training.trainer import Trainer, train

__all__ = [
    "Abandoned",
    "AlgorithmSpec",
    "AsyncEnv",
    "Batch",
    "Client",
    "CollectionShape",
    "Command",
    "CompiledEnvs",
    "ConfigError",
    "Distribution",
    "Draw",
    "DrawnSteps",
    "EnvBuffers",
    "EnvMismatchError",
    "Episode",
    "EpsilonGreedy",
    "Heads",
    "HeadsSpec",
    "Invocation",
    "Key",
    "LogWriter",
    "Memory",
    "Minibatch",
    "Model",
    "ModelSpec",
    "NativeEnv",
    "NativeStep",
    "Network",
    "Noisy",
    "Obstacle",
    "Policy",
    "Result",
    "RlkitError",
    "Run",
    "SpaceAdapter",
    "Squashed",
    "Started",
    "Stepped",
    "Target",
    "Trainer",
    "TrainingError",
    "Trajectory",
    "ValueHead",
    "View",
    "Wanted",
    "__version__",
    "hookimpl",
    "load_policy",
    "load_runs",
    "train",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "Abandoned": "rlkit.envs.asynchronous",
    "AlgorithmSpec": "rlkit.planning.algorithm",
    "AsyncEnv": "rlkit.envs.asynchronous",
    "Batch": "rlkit.data.batch",
    "Client": "rlkit.server.client",
    "CollectionShape": "rlkit.envs.spaces.collections",
    "Command": "rlkit.plugins.commands",
    "CompiledEnvs": "rlkit.envs.compiled",
    "Distribution": "rlkit.models.distributions",
    "Draw": "rlkit.learning.minibatches",
    "DrawnSteps": "rlkit.data.drawn",
    "EnvBuffers": "rlkit.envs.native",
    "EnvMismatchError": "rlkit.envs.compiled",
    "Episode": "rlkit.sampling.episodes",
    "EpsilonGreedy": "rlkit.models.exploration",
    "Heads": "rlkit.models.heads",
    "HeadsSpec": "rlkit.planning.algorithm",
    "Invocation": "rlkit.plugins.commands",
    "Key": "rlkit.planning.algorithm",
    "LogWriter": "rlkit.logs.writer",
    "Memory": "rlkit.models.memory",
    "Minibatch": "rlkit.learning.minibatches",
    "Model": "rlkit.models.whole",
    "ModelSpec": "rlkit.models.heads",
    "NativeEnv": "rlkit.envs.native",
    "NativeStep": "rlkit.envs.native",
    "Network": "rlkit.learning.networks",
    "Noisy": "rlkit.models.exploration",
    "Obstacle": "rlkit.envs.compiled",
    "Policy": "rlkit.inference.policy",
    "Result": "rlkit.training.result",
    "Run": "rlkit.learning.run",
    "SpaceAdapter": "rlkit.envs.spaces.adapters",
    "Squashed": "rlkit.models.exploration",
    "Started": "rlkit.envs.asynchronous",
    "Stepped": "rlkit.envs.asynchronous",
    "Target": "rlkit.learning.networks",
    "Trainer": "rlkit.training.trainer",
    "Trajectory": "rlkit.data.trajectories",
    "ValueHead": "rlkit.learning.value_head",
    "View": "rlkit.data.views",
    "Wanted": "rlkit.envs.compiled",
    "hookimpl": "rlkit.plugins.hookspecs",
    "load_policy": "rlkit.inference.loading",
    "load_runs": "rlkit.report.frame",
    "train": "rlkit.training.trainer",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("rlkit.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'rlkit' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
