"""Where a run will differ from what its config says."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from rlkit.config.keys import DEFAULTS, spell, value_of
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo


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


def idle_keys(config: Config, env: EnvInfo) -> Iterator[Notice]:
    """A notice for each key that was changed from its default and will not be read."""
    for key, reason in _unread(config, env):
        if (value := value_of(config, key)) != value_of(DEFAULTS, key):
            yield Notice(key, value, None, reason)


def _unread(config: Config, env: EnvInfo) -> Iterator[tuple[str, str]]:
    algorithm, model, optimizer = config.algorithm, config.model, config.optimizer
    if config.batch_mode.name == "truncate_episodes":
        yield "batch_mode.max_batch_size", "only complete_episodes varies the size of a batch"
    if model.custom_model is None:
        yield "model.custom_model_config", "model.custom_model is not set"
    else:
        for name in ("fcnet_hiddens", "fcnet_activation"):
            yield f"model.{name}", "a custom model takes its settings from custom_model_config"
    if not isinstance(env.action_space, spaces.Box):
        yield "model.log_std_init", "the actions are not continuous"
    for name in {
        "sgd": ("eps", "beta1", "beta2", "alpha"),
        "rmsprop": ("beta1", "beta2"),
    }.get(optimizer.name, ("momentum", "alpha")):
        yield f"optimizer.{name}", f"{optimizer.name} does not use it"
    if not isinstance(optimizer.schedule, str):
        yield "optimizer.lr", "optimizer.schedule lists the rates"
    if not isinstance(algorithm.entropy_schedule, str):
        yield "algorithm.entropy_coeff", "algorithm.entropy_schedule lists the weights"
    elif algorithm.entropy_coeff == 0:
        yield "algorithm.entropy_schedule", "algorithm.entropy_coeff is 0"
    if algorithm.kl_coeff == 0:
        yield "algorithm.kl_target", "algorithm.kl_coeff is 0 (the early stop is target_kl)"
    if algorithm.num_sgd_iter == 1:
        yield "algorithm.target_kl", "there is only one epoch"
    if not config.tracking.enabled:
        for name in ("uri", "experiment", "run_name"):
            yield f"tracking.{name}", "tracking.enabled is false"
