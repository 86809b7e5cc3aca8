"""Which code runs the model, and why."""

from dataclasses import dataclass
from typing import Literal

from rlkit.config.schema import Config

KERNEL_ACTIVATIONS = ("tanh", "relu", "elu")

# A core does this much work in about 0.1 ms, which is what a trip to a GPU and back is
# estimated to cost. Below it, acting stays on the CPU even when learning is on the GPU.
_CPU_ACTING_MULTIPLY_ADDS = 5_000_000


@dataclass(frozen=True)
class Paths:
    device: str
    learner: Literal["kernel", "cuda_graph", "torch"]
    actor: Literal["kernel", "torch"]
    reason: str


def choose_paths(config: Config, device: str, multiply_adds_per_step: int) -> Paths:
    model = config.model
    if not config.fast_path:
        return Paths(device, "torch", "torch", "fast_path=false")
    if model.custom_model is not None:
        return Paths(device, "torch", "torch", f"{model.custom_model} is not the built-in MLP")
    compiled = model.fcnet_activation in KERNEL_ACTIVATIONS
    if device != "cpu":
        on_cpu = compiled and multiply_adds_per_step <= _CPU_ACTING_MULTIPLY_ADDS
        return Paths(device, "cuda_graph", "kernel" if on_cpu else "torch", "the built-in MLP")
    if not compiled:
        return Paths(device, "torch", "torch", f"the kernel has no {model.fcnet_activation}")
    return Paths(device, "kernel", "kernel", "the built-in MLP")
