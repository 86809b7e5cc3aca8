"""The choice of a backend and an actor, from what the algorithm and the model declare."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import isclass
from typing import Any, Literal

from rlkit.envs.info import EnvInfo
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.planning.machine import Machine
from rlkit.planning.memory import tower_weights
from rlkit.planning.model import PolicySetup, encoder_name, has_custom_distribution
from rlkit.planning.sampling import env_copies

BackendKind = Literal["kernel", "heads", "cuda_graph", "compiled", "torch"]
ActorKind = Literal["kernel", "cuda_graph", "compiled", "torch"]

# A kernel stands in for the step of exactly one class. Were that declared in the class, an edited
# copy of it would go on being trained by the maths of the original.
_KERNELS = {
    "rlkit.algorithms.ppo:PPO": "ppo",
    "rlkit.algorithms.dqn:DQN": "dqn",
    "rlkit.algorithms.sac:SAC": "sac",
}

# A core does this much work in about 0.1 ms, which is what a trip to a GPU and back is
# estimated to cost. Below it, acting stays on the CPU even when learning is on the GPU.
_CPU_ACTING_MULTIPLY_ADDS = 5_000_000
# In one pass over a draw. Below, waking a thread costs what it saves. Above, BLAS gets every core.
_SAC_MULTIPLY_ADDS_TO_PAIR = 1_000_000, 100_000_000


@dataclass(frozen=True)
class Paths:
    device: str
    learner: BackendKind
    actor: ActorKind
    reason: str
    learners: int = 1
    paired: bool = False
    """Whether the kernel may give two towers, or two critics, a thread each."""
    compiled: bool = False
    """Whether torch.compile runs the step, on its own or inside a CUDA graph."""
    on_device: bool = False
    """Whether batches are sampled on the device, and stay there."""
    why_on_host: str | None = None
    """For a tensor env whose steps are copied to the host."""
    replay_on_device: bool = False
    """Whether the replay buffer keeps its observations there."""

    @property
    def is_graphed(self) -> bool:
        return self.learner in ("cuda_graph", "compiled")


def choose_paths(
    setup: PolicySetup, env: EnvInfo, machine: Machine, multiply_adds_per_step: int
) -> Paths:
    config, no_kernel = setup.config, _beyond_the_kernel(setup, env)
    learner, reason = _choose_backend(setup, env, machine.is_gpu, no_kernel)
    why_on_host = _needs_the_host(setup, env) if config.env.vectorize == "tensor" else None
    on_device = config.env.vectorize == "tensor" and not why_on_host
    acts_on_gpu = machine.is_gpu and not config.sampler.on_ray
    too_large = acts_on_gpu and multiply_adds_per_step > _CPU_ACTING_MULTIPLY_ADDS
    is_actor_critic = setup.algorithm.policy == "actor_critic"
    # The kernels of the other heads read the weights where they are.
    out_of_reach = machine.is_gpu and not is_actor_critic
    actor: ActorKind = "kernel"
    if no_kernel or too_large or out_of_reach or on_device:
        is_graphed = acts_on_gpu and config.fast_path and _model_is_capturable(setup)
        elsewhere = config.sampler.on_ray or config.sampler.overlap  # tracing is for one thread
        is_compiled = learner == "compiled" and not (on_device or elsewhere)
        actor = "cuda_graph" if is_graphed else "compiled" if is_compiled else "torch"
    has_two_sides = is_actor_critic and not (config.model.shares_trunk or setup.losses)
    if kernel_for(setup.algorithm) == "sac":
        least, most = _SAC_MULTIPLY_ADDS_TO_PAIR
        work = config.algorithm.train_batch_size * tower_weights(config.model, env)
        has_two_sides = least <= work and (work < most or config.num_threads == 2)
    replays_untouched = bool(setup.algorithm.replay) and not setup.transforms
    return Paths(
        machine.device,
        learner,
        actor,
        reason,
        config.num_learners,
        paired=learner == "kernel" and has_two_sides and config.num_threads in ("auto", 2),
        compiled=config.compile and learner in ("cuda_graph", "compiled"),
        on_device=on_device,
        why_on_host=why_on_host,
        replay_on_device=machine.is_gpu and replays_untouched and config.fast_path,
    )


def kernel_for(algorithm: AlgorithmSpec) -> str | None:
    make: Any = algorithm.make
    return _KERNELS.get(f"{make.__module__}:{make.__qualname__}") if isclass(make) else None


def _choose_backend(
    setup: PolicySetup, env: EnvInfo, on_gpu: bool, no_kernel: str | None
) -> tuple[BackendKind, str]:
    """The fastest that can do the job, and why it is that one."""
    config, kernel = setup.config, kernel_for(setup.algorithm)
    if not config.fast_path:
        return "torch", "fast_path=false"
    if config.num_learners > 1:
        return "torch", "the faster backends are for one learner"
    other_maths = _first(
        {
            f"{config.algorithm.name} has no kernel": not kernel,
            "the model adds a loss": setup.model_has_loss,
            "the kernel has no adaptive rate": config.optimizer.schedule == "adaptive_kl",
            f"the kernel has no {config.optimizer.name}": not config.optimizer.is_built_in,
            "the kernel has no cap on the value loss": config.algorithm.vf_loss_cap,
            "the kernel has one learning rate": config.optimizer.critic_lr,
        }
    )
    added = _first({f"callback {label} adds a loss": True for label in setup.losses})
    # The kernel can run around a loss that autograd adds, for PPO without memory.
    runs_around = kernel == "ppo" and not (config.model.has_memory or config.compile)
    insists = config.compile and config.strict
    if not (on_gpu or other_maths or no_kernel or insists or (added and not runs_around)):
        around = f", with autograd on its heads: {added}" if added else ""
        return "kernel", f"the built-in {'LSTM' if config.model.use_lstm else 'MLP'}{around}"
    other_maths = other_maths or added
    if on_gpu or config.compile:
        if reason := _cannot_be_recorded(setup):
            return "torch", reason
        reason = "compile=true" if config.compile else "all of the step is capturable"
        return "cuda_graph" if on_gpu else "compiled", reason
    if kernel == "ppo" and not other_maths and _heads_fit_the_kernel(setup, env):
        return "heads", no_kernel or ""
    return "torch", other_maths or no_kernel or ""


def _cannot_be_recorded(setup: PolicySetup) -> str | None:
    config = setup.config
    declared = {
        config.algorithm.name: setup.algorithm.capturable,
        **{f"callback {label}": is_so for label, is_so in setup.losses.items()},
        **dict.fromkeys(setup.uncapturable_parts, False),
        str(config.model.custom_model): _model_is_capturable(setup),
    }
    reasons = {f"{who} is not declared capturable": not ok for who, ok in declared.items()}
    return _first(
        reasons | {f"{config.optimizer.name} runs in Python": not config.optimizer.is_built_in}
    )


def _model_is_capturable(setup: PolicySetup) -> bool:
    # compile=true vouches for a model's forward pass, and not for its state or its loss.
    is_vouched_for = setup.config.compile and not (setup.model_has_loss or setup.recurrent_model)
    return (setup.capturable_model or is_vouched_for) and not setup.uncapturable_parts


def _heads_fit_the_kernel(setup: PolicySetup, env: EnvInfo) -> bool:
    model = setup.config.model
    is_an_encoder = model.custom_model is not None and not (setup.whole_model or model.has_memory)
    has_plain_actions = not (env.actions.shape and env.actions.choices)
    has_plain_actions &= not has_custom_distribution(model, env)
    return is_an_encoder and has_plain_actions and not env.observations.is_mixed


def _needs_the_host(setup: PolicySetup, env: EnvInfo) -> str | None:
    config, spec = setup.config, setup.algorithm
    algorithm, copies = config.algorithm, env_copies(config)
    is_uneven = algorithm.train_batch_size % copies and not spec.replay
    reasons = {
        f"{algorithm.name} is not declared capturable": not spec.capturable,
        **{f"callback {label} gets NumPy arrays": True for label in setup.needs_arrays},
        "the advantage estimator gets NumPy arrays": algorithm.advantage_estimator != "gae",
        "the model is a whole one": setup.whole_model,
        f"{config.model.distribution} has no sample_on_device": not setup.samples_on_device,
        "there are several learners": config.num_learners > 1,
        "sampler.overlap=true": config.sampler.overlap,
        f"{copies} copies do not divide the batch": is_uneven,
    }
    return _first(reasons)


def _first(reasons: Mapping[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)


def _beyond_the_kernel(setup: PolicySetup, env: EnvInfo) -> str | None:
    config = setup.config
    model, codec, name = config.model, env.observations, encoder_name(config.model, env)
    has_own_heads = setup.algorithm.policy != "actor_critic"
    lacks = {
        f"{type(env.action_space).__name__} actions": env.actions.shape and env.actions.choices,
        str(model.memory): model.has_memory and not (model.use_lstm or model.use_attention),
        f"{model.distribution} distribution": has_custom_distribution(model, env),
        "layer norm": model.layer_norm,
        "images": any(part.is_image for part in codec.parts),
        "bytes mixed with floats": codec.is_mixed,
        "float64": env.is_float64,
    }
    reasons = {
        "fast_path=false": not config.fast_path,
        f"{name} is not the built-in MLP": model.custom_model is not None or name != "mlp",
        "the kernel has no deterministic policy": setup.algorithm.policy == "deterministic",
        "the kernel has no memory for these heads": model.has_memory and has_own_heads,
        "the critic is central": config.multi_agent.critic == "central",
        "the model has attention": model.use_attention,
        "the model reads only some keys": model.policy_inputs or model.value_inputs,
        f"precision={config.precision}": config.precision != "float32",
    }
    return _first(reasons | {f"the kernel has no {what}": is_so for what, is_so in lacks.items()})
