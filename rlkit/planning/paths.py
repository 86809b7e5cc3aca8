"""Which code runs the model, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.planning.model import PluginTraits, encoder_name

LearnerKind = Literal["kernel", "heads", "cuda_graph", "compiled", "torch"]

KERNEL_ACTIVATIONS = ("tanh", "relu", "elu")

# A core does this much work in about 0.1 ms, which is what a trip to a GPU and back is
# estimated to cost. Below it, acting stays on the CPU even when learning is on the GPU.
_CPU_ACTING_MULTIPLY_ADDS = 5_000_000


@dataclass(frozen=True)
class Paths:
    device: str
    learner: LearnerKind
    actor: Literal["kernel", "cuda_graph", "torch"]
    reason: str
    learners: int = 1
    paired: bool = False
    """Whether the kernel may give the policy and the value function a thread each."""
    compiled: bool = False
    """Whether torch.compile works out the gradient, on its own or inside a CUDA graph."""
    on_device: bool = False
    """Whether batches are sampled on the device, and stay there."""
    why_on_host: str | None = None
    """For a tensor env whose steps are copied to the host."""


def choose_paths(
    config: Config, env: EnvInfo, traits: PluginTraits, device: str, multiply_adds_per_step: int
) -> Paths:
    no_kernel, replay = _beyond_the_kernel(config, env, traits), traits.algorithm.replay
    learner, reason = _choose_learner(config, env, traits, device != "cpu", no_kernel)
    could_act_on_gpu = device != "cpu" and not config.sampler.on_ray
    too_large = could_act_on_gpu and multiply_adds_per_step > _CPU_ACTING_MULTIPLY_ADDS
    has_two_towers = not (config.model.shares_trunk or replay)
    paths = Paths(
        device,
        learner,
        "torch" if no_kernel or too_large or (replay and device != "cpu") else "kernel",
        reason,
        config.num_learners,
        paired=learner == "kernel" and has_two_towers and config.num_threads in ("auto", 2),
        compiled=config.compile and learner in ("cuda_graph", "compiled"),
    )
    if config.env.vectorize != "tensor":
        return paths
    if why := _needs_the_host(config, env, traits):
        return replace(paths, why_on_host=why)
    graphed = env.capturable and paths.learner == "cuda_graph"
    return replace(paths, actor="cuda_graph" if graphed else "torch", on_device=True)


def _choose_learner(
    config: Config, env: EnvInfo, traits: PluginTraits, on_gpu: bool, no_kernel: str | None
) -> tuple[LearnerKind, str]:
    """The fastest that can do the job, and why it is that one."""
    if reason := _needs_python(config, traits):
        return "torch", reason
    if not (on_gpu or no_kernel):
        return "kernel", f"the built-in {'LSTM' if config.model.use_lstm else 'MLP'}"
    if reason := _cannot_be_recorded(config, traits):
        return "torch", reason if on_gpu or config.compile else no_kernel or ""
    if config.compile:
        return "cuda_graph" if on_gpu else "compiled", "compile=true"
    if on_gpu and config.model.custom_model is None:
        return "cuda_graph", "a built-in model"
    split = not on_gpu and _heads_fit_the_kernel(config, env, traits)
    return "heads" if split else "torch", no_kernel or ""


def _needs_python(config: Config, traits: PluginTraits) -> str | None:
    name = config.algorithm.name
    reasons = {
        "fast_path=false": not config.fast_path,
        f"{name} makes its own updates": name not in ("ppo", "dqn", "sac"),
        f"callback {''.join(traits.adds_loss[:1])} adds a loss": traits.adds_loss,
        "the model adds a loss": traits.model_has_loss,
        "the faster paths are for one learner": config.num_learners > 1,
    }
    return _first(reasons)


def _cannot_be_recorded(config: Config, traits: PluginTraits) -> str | None:
    reasons = {
        f"{config.algorithm.name} learns from replay": traits.algorithm.replay,
        "the model has an LSTM": config.model.use_lstm,
        "the model has attention": config.model.use_attention,
        "the model is recurrent": traits.recurrent_model,
    }
    return _first(reasons)


def _heads_fit_the_kernel(config: Config, env: EnvInfo, traits: PluginTraits) -> bool:
    is_an_encoder = config.model.custom_model is not None and not traits.whole_model
    has_plain_actions = not (env.actions.shape and env.actions.choices)
    return is_an_encoder and has_plain_actions and not env.observations.is_mixed


def _needs_the_host(config: Config, env: EnvInfo, traits: PluginTraits) -> str | None:
    model, algorithm = config.model, config.algorithm
    copies = max(1, config.sampler.num_workers) * config.sampler.num_envs_per_worker
    reasons = {
        f"{algorithm.name} is not ppo": algorithm.name != "ppo",
        "callbacks get NumPy arrays": config.callbacks,
        "the advantage estimator gets NumPy arrays": algorithm.advantage_estimator != "gae",
        "the model reads earlier steps": model.has_memory or model.frame_stack > 1,
        "the model is a whole one": traits.whole_model,
        "the env has action masks": env.has_mask_method,
        "there are several learners": config.num_learners > 1,
        f"{copies} copies do not divide the batch": algorithm.train_batch_size % copies,
    }
    return _first(reasons)


def _first(reasons: Mapping[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)


def _beyond_the_kernel(config: Config, env: EnvInfo, traits: PluginTraits) -> str | None:
    model, codec, name = config.model, env.observations, encoder_name(config.model, env)
    lacks = {
        model.fcnet_activation: model.fcnet_activation not in KERNEL_ACTIVATIONS,
        f"{type(env.action_space).__name__} actions": env.actions.shape and env.actions.choices,
        "images": any(part.is_image for part in codec.parts),
        "bytes mixed with floats": codec.is_mixed,
    }
    reasons = {
        "fast_path=false": not config.fast_path,
        f"{name} is not the built-in MLP": model.custom_model is not None or name != "mlp",
        "the kernel has no deterministic policy": traits.algorithm.policy == "deterministic",
        "the critic is central": config.multi_agent.critic == "central",
        "the model has attention": model.use_attention,
        "the LSTM is fed earlier steps": any(model.past_steps),
        "the model stacks frames": model.frame_stack > 1,
    }
    return _first(reasons | {f"the kernel has no {what}": is_so for what, is_so in lacks.items()})
