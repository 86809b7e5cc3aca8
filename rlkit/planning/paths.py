"""The choice of a backend and an actor, from what the algorithm and the model declare."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rlkit.envs.info import EnvInfo
from rlkit.planning.machine import Machine
from rlkit.planning.model import PolicySetup, has_images
from rlkit.planning.sampling import env_copies

BackendKind = Literal["native", "cuda_graph", "torch"]

# A core does this much work in about 0.1 ms, which is what a trip to a GPU and back is
# estimated to cost. Below it, acting stays on the CPU even when learning is on the GPU.
_CPU_ACTING_MULTIPLY_ADDS = 5_000_000


@dataclass(frozen=True)
class Paths:
    """The backends that a policy learns and acts on."""

    device: str
    learner: BackendKind
    actor: BackendKind
    reason: str
    learners: int = 1
    compiled: bool = False
    """Whether torch.compile fuses the step inside its CUDA graph."""
    on_device: bool = False
    """Whether batches are sampled on the device, and stay there."""
    why_on_host: str | None = None
    """For a tensor env whose steps are copied to the host."""
    replay_on_device: bool = False
    """Whether the replay buffer keeps its observations there."""

    @property
    def is_recorded(self) -> bool:
        return self.learner != "torch"


def choose_paths(
    setup: PolicySetup, env: EnvInfo, machine: Machine, multiply_adds_per_step: int
) -> Paths:
    config, why_eager = setup.config, _cannot_be_recorded(setup)
    recorded: BackendKind = "cuda_graph" if machine.is_gpu else "native"
    why_on_host = _needs_the_host(setup, env) if config.env.vectorize == "tensor" else None
    on_device = config.env.vectorize == "tensor" and not why_on_host
    is_ragged = env.observations.tail is not None
    is_small = multiply_adds_per_step <= _CPU_ACTING_MULTIPLY_ADDS and not (
        config.model.custom_model or has_images(config.model, env) or is_ragged
    )
    # Weights that change in every round of replay would have to cross to the host as often.
    acts_beside = is_small and config.precision == "float32" and not setup.algorithm.replay
    acts_on_a_cpu = config.sampler.on_ray or (acts_beside and not on_device)
    actor: BackendKind = "native" if acts_on_a_cpu else recorded
    replays_untouched = bool(setup.algorithm.replay) and not (
        setup.transforms or is_ragged or config.data.path
    )
    return Paths(
        machine.device,
        "torch" if why_eager else recorded,
        actor if config.fast_path and _model_is_capturable(setup) else "torch",
        why_eager or "all of the step is capturable",
        config.num_learners,
        compiled=config.compile and machine.is_gpu and not why_eager and config.num_learners == 1,
        on_device=on_device,
        why_on_host=why_on_host,
        replay_on_device=machine.is_gpu and replays_untouched and config.fast_path,
    )


def _cannot_be_recorded(setup: PolicySetup) -> str | None:
    """Return the reason, and the line that would change it if there is one."""
    config, name = setup.config, setup.config.algorithm.name
    classes = {
        **{f"callback {label}": is_so for label, is_so in setup.losses.items()},
        **dict.fromkeys(setup.uncapturable_parts, False),
        str(config.model.custom_model): _model_is_capturable(setup),
    }
    undeclared = "is not declared capturable: if it is, add"
    return _first(
        {
            "fast_path=false": not config.fast_path,
            f"{config.optimizer.name} runs in Python": not config.optimizer.is_built_in,
            f"{name} {undeclared} capturable=True to its spec": not setup.algorithm.capturable,
            **{
                f"{x} {undeclared} capturable = True to its class": not ok
                for x, ok in classes.items()
            },
        }
    )


def _model_is_capturable(setup: PolicySetup) -> bool:
    # compile=true vouches for a model's forward pass, and not for its state or its loss.
    is_vouched_for = setup.config.compile and not (setup.model_has_loss or setup.recurrent_model)
    return (setup.capturable_model or is_vouched_for) and not setup.uncapturable_parts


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
        "data.record is set": config.data.record,
        "sampler.noise_steps is not 1": config.sampler.noise_steps != 1,
        f"{copies} copies do not divide the batch": is_uneven,
    }
    return _first(reasons)


def _first(reasons: Mapping[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)
