"""The recorders that a policy's plan asks for."""

from collections.abc import Callable, Iterable

import torch

from rlkit.execution.recorder import Recorder
from rlkit.job import PolicyJob
from rlkit.planning.paths import BackendKind

Owners = Callable[[], Iterable[object]]


def learning_recorder(policy: PolicyJob, device: torch.device, owners: Owners) -> Recorder:
    what, paths = f"The step of {policy.config.algorithm.name}", policy.plan.paths
    engine: BackendKind = "torch" if policy.graphs == "off" else paths.learner
    return Recorder(what, device, engine, policy.graphs == "strict", paths.compiled, owners)


def acting_recorder(policy: PolicyJob, device: torch.device, owners: Owners) -> Recorder:
    engine: BackendKind = "torch" if policy.graphs == "off" else policy.plan.paths.actor
    is_fused = policy.plan.paths.compiled and engine == "cuda_graph"
    return Recorder("Acting", device, engine, policy.graphs == "strict", is_fused, owners)
