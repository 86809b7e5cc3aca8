"""The choice of a backend and an actor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.planning.limits import multiplies_bf16
from rlkit.planning.machine import Machine
from rlkit.planning.model import PolicySetup, has_images
from rlkit.planning.sampling import env_copies
from rlkit.references import short_name

BackendKind = Literal["native", "cuda_graph", "torch"]

# A core does this much work in about 0.1 ms, which is what a trip to a GPU and back is
# estimated to cost. Below it, acting stays on the CPU even when learning is on the GPU.
_CPU_ACTING_MULTIPLY_ADDS = 5_000_000
_WEIGHTS_WORTH_BF16 = 100_000


@dataclass(frozen=True)
class Paths:
    """The backends that a policy learns and acts on."""

    device: str
    learner: BackendKind
    actor: BackendKind
    reason: str
    learners: int = 1
    fused: bool = False
    """Whether torch.compile fuses the step inside its CUDA graph."""
    on_device: bool = False
    """Whether batches are sampled on the device, and stay there."""
    why_on_host: str | None = None
    """For a tensor env whose steps are copied to the host."""
    replay_on_device: bool = False
    """Whether the replay buffer keeps its observations there."""
    undeclared: tuple[str, ...] = ()
    """The parts that say nothing as `capturable`, and for which eager torch is no fault."""
    expects_a_recording: bool = True
    """Whether a fallback to eager torch is a notice."""
    precision_advice: str | None = None
    env: Literal["native", "python"] = "python"
    why_env_in_python: str | None = None

    @property
    def is_recorded(self) -> bool:
        return self.learner != "torch"

    def fallen_back(self, role: str, why: str) -> "Paths":
        """Return these paths with the `learner` or the `actor` in eager torch."""
        if role == "learner":
            return replace(self, learner="torch", fused=False, reason=why)
        return replace(self, actor="torch", reason=why if self.is_recorded else self.reason)


def choose_paths(setup: PolicySetup, env: EnvInfo, machine: Machine) -> Paths:
    config, why_eager = setup.config, _cannot_be_recorded(setup)
    recorded: BackendKind = "cuda_graph" if machine.is_gpu else "native"
    why_on_host = _needs_the_host(setup, env) if config.env.vectorize == "tensor" else None
    on_device = config.env.vectorize == "tensor" and not why_on_host
    is_ragged = env.observations.is_ragged
    is_small = not (config.model.custom_model or has_images(config.model, env) or is_ragged)
    # Weights that change in every round of replay would have to cross to the host as often.
    acts_beside = is_small and config.precision == "float32" and not setup.algorithm.replay
    acts_on_a_cpu = config.sampler.on_ray or (acts_beside and not on_device)
    actor: BackendKind = "native" if acts_on_a_cpu else recorded
    replays_untouched = bool(setup.algorithm.replay) and not (
        setup.transforms or is_ragged or config.data.path
    )
    undeclared = tuple(name for name, says in _declarations(setup).items() if says is None)
    is_expected = not undeclared or any([*setup.parts.values(), *setup.losses.values()])
    hope = f"{' and '.join(undeclared)} too, if the first calls prove that safe"
    return Paths(
        machine.device,
        "torch" if why_eager else recorded,
        actor if config.fast_path and False not in setup.parts.values() else "torch",
        why_eager or (hope if undeclared else "the whole step"),
        config.num_learners,
        fused=config.compile and machine.is_gpu and not why_eager and config.num_learners == 1,
        on_device=on_device,
        why_on_host=why_on_host,
        replay_on_device=machine.is_gpu and replays_untouched and config.fast_path,
        undeclared=undeclared,
        expects_a_recording=is_expected,
    )


def for_its_size(
    paths: Paths, config: Config, env: EnvInfo, machine: Machine, weights: int, lanes: int
) -> Paths:
    """Return the paths for a network that has turned out to act with so many `weights`."""
    if machine.is_gpu:
        is_heavy = lanes * weights > _CPU_ACTING_MULTIPLY_ADDS and not config.sampler.on_ray
        return replace(paths, actor="cuda_graph") if is_heavy and paths.actor == "native" else paths
    advice, is_large = None, has_images(config.model, env) or weights >= _WEIGHTS_WORTH_BF16
    if config.precision == "bf16" and not multiplies_bf16():
        advice = "this processor has no bfloat16 products, so precision=float32 would be faster"
    elif config.precision != "bf16" and is_large and multiplies_bf16():
        advice = "this processor has bfloat16 products, so precision=bf16 may be faster"
    return replace(paths, precision_advice=advice)


def _declarations(setup: PolicySetup) -> dict[str, bool | None]:
    """Return what each part of the step says as `capturable`."""
    return {
        short_name(setup.config.algorithm.name): setup.algorithm.capturable,
        **{f"callback {label}": declared for label, declared in setup.losses.items()},
        **setup.parts,
    }


def _cannot_be_recorded(setup: PolicySetup) -> str | None:
    config = setup.config
    return _first(
        {
            "fast_path=false": not config.fast_path,
            f"{config.optimizer.name} runs in Python": not config.optimizer.is_built_in,
            **{
                f"{x} says capturable=False": says is False
                for x, says in _declarations(setup).items()
            },
            f"{short_name(config.algorithm.name)} has an update method, and only a step can be "
            "recorded": "update" in setup.algorithm_methods,
        }
    )


def _needs_the_host(setup: PolicySetup, env: EnvInfo) -> str | None:
    config, spec = setup.config, setup.algorithm
    algorithm, copies = config.algorithm, env_copies(config)
    is_uneven = algorithm.train_batch_size % copies and not spec.replay
    reasons = {
        f"{short_name(algorithm.name)} gets NumPy arrays": setup.algorithm_methods
        or spec.capturable is False,
        **{f"callback {label} gets NumPy arrays": True for label in setup.needs_arrays},
        "the advantage estimator gets NumPy arrays": algorithm.advantage_estimator != "gae",
        "the model is a whole one": setup.whole_model,
        f"{config.model.distribution} has no sample_on_device": not setup.samples_on_device,
        "there are several learners": config.num_learners > 1,
        "sampler.overlap=true": config.sampler.overlap,
        "data.record is set": config.data.record,
        f"{copies} copies do not divide the batch": is_uneven,
    }
    return _first(reasons)


def _first(reasons: Mapping[str, object]) -> str | None:
    return next((reason for reason, holds in reasons.items() if holds), None)
