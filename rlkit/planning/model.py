"""What the plan needs to know about the model and the plugins, without building them."""

from dataclasses import dataclass

from rlkit.config.schema import ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.algorithm import EPOCH_KEYS, AlgorithmSpec


@dataclass(frozen=True)
class PluginTraits:
    algorithm: AlgorithmSpec = AlgorithmSpec("", keys=EPOCH_KEYS)  # noqa: RUF009
    whole_model: bool = False
    recurrent_model: bool = False
    model_has_loss: bool = False
    adds_loss: tuple[str, ...] = ()
    """The callbacks that do."""


def callback_label(name: str) -> str:
    """What a callback's settings, state and metrics go by: for `module:Class`, the class."""
    return name.rpartition(":")[2]


def encoder_name(model: ModelConfig, env: EnvInfo) -> str:
    """The registered name of the encoder, or of the whole model."""
    if model.custom_model is not None:
        return model.custom_model
    if model.encoder != "auto":
        return model.encoder
    return "cnn" if any(part.is_image for part in env.observations.parts) else "mlp"


def sequence_length(model: ModelConfig, traits: PluginTraits) -> int | None:
    """The length of a chunk, or None for a model with no memory."""
    if model.use_lstm and model.use_attention:
        raise ConfigError("model.use_lstm and model.use_attention are both true. Choose one.")
    if model.has_memory and traits.whole_model:
        raise ConfigError(
            f"model.use_{'lstm' if model.use_lstm else 'attention'}=true wraps an encoder, and "
            f"{model.custom_model} is a whole model. Turn it off, or register only the encoder."
        )
    training, inference = model.attention_memory_training, model.attention_memory_inference
    if model.use_attention and inference not in ("auto", training):
        raise ConfigError(
            f"model.attention_memory_inference={inference} differs from "
            f"model.attention_memory_training={training}, so the policy trained would not be the "
            "one that acted. Set only attention_memory_training."
        )
    return model.max_seq_len if model.has_memory or traits.recurrent_model else None
