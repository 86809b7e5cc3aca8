"""What the plan needs to know about the model and the plugins, without building them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlkit.config.schema import Config, ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.references import cannot_be_imported, short_name


@dataclass(frozen=True)
class PolicySetup:
    """One policy's config, and what its algorithm, model and callbacks declare."""

    config: Config
    algorithm: AlgorithmSpec
    whole_model: bool = False
    recurrent_model: bool = False
    parts: Mapping[str, bool | None] = field(default_factory=dict)
    """For a custom model, memory, distribution or heads, what it declares as `capturable`."""
    losses: Mapping[str, bool | None] = field(default_factory=dict)
    """The same for each callback that adds a loss."""
    samples_on_device: bool = True
    algorithm_methods: tuple[str, ...] = ()
    """Those that take whole batches, of an algorithm that does not declare itself capturable."""
    needs_arrays: tuple[str, ...] = ()
    """The callbacks whose hooks have to be given NumPy arrays."""
    transforms: tuple[str, ...] = ()
    """Those that transform draws."""
    edits_batches: tuple[str, ...] = ()
    """Those that are shown each sampled batch, and may change it."""

    @property
    def is_recurrent(self) -> bool:
        return self.config.model.has_memory or self.recurrent_model

    @property
    def iteration_key(self) -> str:
        """The key that sets how many env steps an iteration has."""
        name = "steps_per_iteration" if self.algorithm.replay else "train_batch_size"
        return f"algorithm.{name}"


def callback_labels(names: Sequence[str]) -> list[str]:
    """Return the names for callbacks' settings, state and metrics. `module:Class` gives `Class`."""
    labels: list[str] = []
    for index, name in enumerate(names):
        label = short_name(name)
        if earlier := sum(short_name(other) == label for other in names[:index]):
            if not cannot_be_imported(name):  # two instances of one class can differ
                raise ConfigError(f"callbacks: {label} is listed twice. Remove one.")
            label = f"{label}_{earlier + 1}"
        labels.append(label)
    return labels


def encoder_name(model: ModelConfig, env: EnvInfo) -> str:
    """Return the registered name of the encoder, or of the whole model."""
    if model.custom_model is not None:
        return model.custom_model
    if env.observations.collections:
        return "items"
    if model.encoder != "auto":
        return model.encoder
    return "cnn" if has_images(model, env) else "mlp"


def has_convolutions(model: ModelConfig, env: EnvInfo) -> bool:
    """Return whether a built-in encoder convolves any part of the observation."""
    name = encoder_name(model, env)
    return name == "cnn" or (name == "items" and model.encoder != "mlp" and has_images(model, env))


def has_images(model: ModelConfig, env: EnvInfo) -> bool:
    parts = env.observations.parts
    return any(part.is_image or (part.is_a_stack and model.convolve_stacks) for part in parts)


def has_custom_distribution(model: ModelConfig, env: EnvInfo) -> bool:
    actions = env.actions
    standard = "categorical" if not actions.shape else None if actions.choices else "gaussian"
    return model.distribution not in (None, standard)


def sequence_length(setup: PolicySetup) -> int | None:
    """Return the length of a chunk, or None for a model with no memory."""
    model = setup.config.model
    if model.use_lstm and model.use_attention:
        raise ConfigError("model.use_lstm and model.use_attention are both true. Choose one.")
    if model.memory not in (None, model.memory_name):
        raise ConfigError(
            f"model.memory={model.memory} and model.use_{model.memory_name}=true are both set. "
            "Choose one."
        )
    if model.has_memory and setup.whole_model:
        raise ConfigError(
            f"{model.memory_setting} wraps an encoder, and "
            f"{model.custom_model} is a whole model. Turn it off, or register only the encoder."
        )
    training, inference = model.attention_memory_training, model.attention_memory_inference
    if model.use_attention and inference not in ("auto", training):
        raise ConfigError(
            f"model.attention_memory_inference={inference} differs from "
            f"model.attention_memory_training={training}, so the policy trained would not be the "
            "one that acted. Set only attention_memory_training."
        )
    return model.max_seq_len if setup.is_recurrent else None
