"""Which code runs the model, and why."""

from dataclasses import dataclass, replace
from typing import Literal

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.planning.model import PluginTraits, encoder_name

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
    learners: int = 1


def choose_paths(
    config: Config, env: EnvInfo, traits: PluginTraits, device: str, multiply_adds_per_step: int
) -> Paths:
    paths = _choose(config, env, traits, device, multiply_adds_per_step)
    if config.num_learners > 1 and paths.learner != "torch":
        paths = replace(paths, learner="torch", reason="the faster paths are for one learner")
    return replace(paths, learners=config.num_learners)


def _choose(
    config: Config, env: EnvInfo, traits: PluginTraits, device: str, multiply_adds_per_step: int
) -> Paths:
    if reason := _not_the_mlp(config, env):
        return Paths(device, "torch", "torch", reason)
    if traits.algorithm.replay:
        return Paths(device, "torch", "torch", f"{config.algorithm.name} makes its own updates")
    no_kernel = _beyond_the_kernel(config, env)
    could_use_gpu = device != "cpu" and not config.sampler.on_ray
    too_large = could_use_gpu and multiply_adds_per_step > _CPU_ACTING_MULTIPLY_ADDS
    actor: Literal["kernel", "torch"] = "torch" if no_kernel or too_large else "kernel"
    if config.algorithm.name != "ppo":
        return Paths(device, "torch", actor, f"{config.algorithm.name} makes its own updates")
    if traits.adds_loss:
        return Paths(device, "torch", actor, f"callback {traits.adds_loss[0]} adds a loss")
    if device != "cpu":
        return Paths(device, "cuda_graph", actor, "the built-in MLP")
    if no_kernel:
        return Paths(device, "torch", actor, f"the kernel has no {no_kernel}")
    return Paths(device, "kernel", actor, "the built-in MLP")


def _not_the_mlp(config: Config, env: EnvInfo) -> str | None:
    model = config.model
    if not config.fast_path:
        return "fast_path=false"
    if model.custom_model is not None or encoder_name(model, env) != "mlp":
        return f"{encoder_name(model, env)} is not the built-in MLP"
    if config.multi_agent.critic == "central":
        return "the critic is central"
    if model.has_memory:
        return f"the model has {'an LSTM' if model.use_lstm else 'attention'}"
    return "the model stacks frames" if model.frame_stack > 1 else None


def _beyond_the_kernel(config: Config, env: EnvInfo) -> str | None:
    if config.model.fcnet_activation not in KERNEL_ACTIVATIONS:
        return config.model.fcnet_activation
    if env.actions.shape and env.actions.choices:
        return f"{type(env.action_space).__name__} actions"
    if env.observations.is_mixed or any(part.is_image for part in env.observations.parts):
        return "images, or bytes mixed with floats"
    return None
