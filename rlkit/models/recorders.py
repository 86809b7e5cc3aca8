"""The recorders that a policy's plan asks for."""

import torch

from rlkit.execution.recorder import OnFallback, Recorder
from rlkit.execution.step_guards import Owners
from rlkit.job import PolicyJob
from rlkit.planning.paths import BackendKind


def learning_recorder(policy: PolicyJob, device: torch.device, owners: Owners) -> Recorder:
    what, paths = f"The step of {policy.config.algorithm.name}", policy.plan.paths
    engine: BackendKind = "torch" if policy.graphs == "off" else paths.learner
    return Recorder(what, device, engine, on_fallback(policy), paths.fused, owners)


def acting_recorder(policy: PolicyJob, device: torch.device, owners: Owners) -> Recorder:
    engine: BackendKind = "torch" if policy.graphs == "off" else policy.plan.paths.actor
    is_fused = policy.plan.paths.fused and engine == "cuda_graph"
    return Recorder("Acting", device, engine, on_fallback(policy), is_fused, owners, 200_000)


def bookkeeping_recorder(is_native: bool, owners: Owners = tuple) -> Recorder:
    """Return one for steps that only move rows and add them up, on the host."""
    engine: BackendKind = "native" if is_native else "torch"
    return Recorder("Keeping the steps", torch.device("cpu"), engine, owners=owners)


def on_fallback(policy: PolicyJob, has_hooks: bool = False) -> OnFallback:
    """Only code that has declared itself is at fault for running eagerly. A hook cannot declare."""
    paths = policy.plan.paths
    if policy.graphs == "strict" and not (paths.undeclared or has_hooks):
        return "error"
    return "notice" if paths.expects_a_recording else "nothing"
