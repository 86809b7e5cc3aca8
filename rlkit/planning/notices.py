"""Where a run will differ from what its config says."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlkit.config.keys import DEFAULTS, KEYS, spell, value_of
from rlkit.config.schema import Config, ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.planning.algorithm import CLIPPING_KEYS, WEIGHT_KEYS, AlgorithmSpec
from rlkit.planning.model import PluginTraits, callback_label, encoder_name


@dataclass(frozen=True)
class Notice:
    key: str
    requested: Any
    used: Any
    """None for a key that has no effect."""
    reason: str

    def __str__(self) -> str:
        change = "has no effect" if self.used is None else f"becomes {spell(self.used)}"
        return f"{self.key}={spell(self.requested)} {change}: {self.reason}."


def idle_keys(config: Config, env: EnvInfo, traits: PluginTraits) -> Iterator[Notice]:
    """A notice for each key that was changed from its default and will not be read."""
    # Of two reasons for one key, the later is the more basic.
    by_policy = [dict(_unread_by_model(config.model, spec.env, traits)) for spec in env.policies]
    by_all = {key: why for key, why in by_policy[0].items() if all(key in r for r in by_policy)}
    unread = (
        dict(_unread(config, env)) | by_all | dict(_unread_by_algorithm(config, traits.algorithm))
    )
    for key, reason in unread.items():
        if (value := value_of(config, key)) != value_of(DEFAULTS, key):
            yield Notice(key, value, None, reason)
    named = {callback_label(name) for name in config.callbacks}
    for name, settings in config.callback_config.items():
        if name not in named:
            yield Notice(f"callback_config.{name}", settings, None, "it is not in callbacks")


def _starting(*prefixes: str) -> list[str]:
    return [key for key in KEYS if key.startswith(prefixes)]


def _unread_by_model(
    model: ModelConfig, env: EnvInfo, traits: PluginTraits
) -> Iterator[tuple[str, str]]:
    if not model.use_lstm:
        yield from ((key, "model.use_lstm is false") for key in _starting("model.lstm_"))
    if not model.use_attention:
        yield from ((key, "model.use_attention is false") for key in _starting("model.attention_"))
    if not (model.has_memory or traits.recurrent_model):
        yield "model.max_seq_len", "the model has no memory"
    if not model.has_memory or model.vf_share_layers:
        yield "model.vf_share_memory", "it needs a memory, and vf_share_layers=false"
    if not env.actions.continuous:
        yield "model.log_std_init", "the actions are not continuous"
    if not any(len(part.shape) == 3 for part in env.observations.parts):
        yield "model.image_channels", "the observation has no image with channels"
    if encoder_name(model, env) != "cnn":
        yield "model.conv_filters", "the encoder is not the CNN"
    if model.custom_model is None:
        yield "model.custom_model_config", "model.custom_model is not set"
        return
    unread = ["encoder", "fcnet_hiddens", "conv_filters"]
    if traits.algorithm.policy in ("squashed", "deterministic"):  # critics have layers after it
        unread.remove("fcnet_hiddens")
    elif traits.whole_model or not model.post_fcnet_hiddens:
        unread.append("fcnet_activation")
    if traits.whole_model:
        unread += ["frame_stack", "post_fcnet_hiddens", "vf_share_layers", "log_std_init"]
    for name in unread:
        yield f"model.{name}", "a custom model takes its settings from custom_model_config"


def _unread(config: Config, env: EnvInfo) -> Iterator[tuple[str, str]]:
    optimizer = config.optimizer
    if not env.team:
        for key in ("count_steps_by", *_starting("multi_agent.")):
            yield key, "the env has one agent"
    if config.batch_mode.name == "truncate_episodes":
        yield "batch_mode.max_batch_size", "only complete_episodes varies the size of a batch"
    has_workers = config.sampler.num_workers and not config.env.is_batched
    if not (has_workers or config.sampler.on_ray):
        for name in ("timeout_s", "max_restarts"):
            yield f"sampler.{name}", "there are no worker processes"
    for key in ("checkpoint", "policy", "runs", "file", "entry", "out", "port", "evaluation.video"):
        yield key, "it belongs to another command (to go on training, use resume=)"
    if config.evaluation.every_iterations is None:
        for name in ("episodes", "deterministic", "num_envs", "max_steps"):
            yield f"evaluation.{name}", "evaluation.every_iterations is not set"
    for name in {
        "sgd": ("eps", "beta1", "beta2", "alpha"),
        "rmsprop": ("beta1", "beta2"),
    }.get(optimizer.name, ("momentum", "alpha")):
        yield f"optimizer.{name}", f"{optimizer.name} does not use it"
    if not isinstance(optimizer.schedule, str):
        yield "optimizer.lr", "optimizer.schedule lists the rates"
    if not config.tracking.enabled:
        for name in ("uri", "experiment", "run_name", "log_model"):
            yield f"tracking.{name}", "tracking.enabled is false"


def _unread_by_algorithm(config: Config, spec: AlgorithmSpec) -> Iterator[tuple[str, str]]:
    algorithm = config.algorithm
    if not isinstance(algorithm.entropy_schedule, str):
        yield "algorithm.entropy_coeff", "algorithm.entropy_schedule lists the weights"
    elif algorithm.entropy_coeff == 0:
        yield "algorithm.entropy_schedule", "algorithm.entropy_coeff is 0"
    if algorithm.kl_coeff == 0:
        yield "algorithm.kl_target", "algorithm.kl_coeff is 0 (the early stop is target_kl)"
    if algorithm.num_sgd_iter == 1:
        yield "algorithm.target_kl", "there is only one epoch"
    if not algorithm.prioritized_replay:
        for key in _starting("algorithm.prioritized_replay_"):
            yield key, "algorithm.prioritized_replay is false"
    if algorithm.name == "ppo":
        yield "algorithm.custom_config", "it is for algorithms from plugins"
    for name in (*CLIPPING_KEYS, *WEIGHT_KEYS):
        if not spec.reads(name):
            yield f"algorithm.{name}", f"{algorithm.name} does not read it"
    if spec.replay:
        for name in ("vf_share_layers", "log_std_init"):
            yield f"model.{name}", f"{algorithm.name} brings its own heads"
