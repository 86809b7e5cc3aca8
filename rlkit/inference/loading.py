"""Loads the policies in a checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlkit.checkpoints.format import choose_policy
from rlkit.checkpoints.manager import open_checkpoint
from rlkit.checkpoints.run_config import run_config
from rlkit.checkpoints.spaces import rebuild_env
from rlkit.config.keys import DEFAULTS, unknown_key, value_of
from rlkit.config.saved import overlaid, parse_saved
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.inference.policy import Policy
from rlkit.models.factory import ModelFactory
from rlkit.models.network import PolicyNetwork
from rlkit.planning.model import encoder_name
from rlkit.plugins.registry import Registry
from rlkit.references import holds_placeholder, is_tied_to_its_process

# What a saved run says about these has no bearing on using its policy.
_FROM_THE_CALLER = "command", "device", "quiet", "strict", "callbacks", "callback_config"


@dataclass(frozen=True)
class Saved:
    config: Config
    content: dict[str, Any]
    is_trusted: bool
    """Whether the config is a run directory's config.yaml. One inside a file may import nothing."""

    @property
    def policies(self) -> dict[str, dict[str, Any]]:
        return self.content["policies"]

    def choose(self, wanted: str | None) -> str:
        return choose_policy(self.content, wanted, "policy")

    def env(self, policy: str) -> EnvInfo:
        return rebuild_env(self.policies[policy]["env"])

    def config_with(self, asked: Config, named: Sequence[str], needs: Sequence[str]) -> Config:
        """The config with the caller's changes. `needs` has the keys that will import code."""
        for name in asked.algorithm.declared.keys() - self.config.algorithm.declared.keys():
            raise ConfigError(unknown_key(f"algorithm.{name}"))
        base = replace(self.config, **{key: getattr(DEFAULTS, key) for key in _FROM_THE_CALLER})
        if not self.is_trusted:
            base = replace(base, plugins=())
            for key in needs:
                if _names_code(value := value_of(base, key)) and key not in named:
                    raise ConfigError(
                        f"The checkpoint has {key}={value}, and code is never imported on a "
                        f"checkpoint's word. If you trust it, give {key} yourself."
                    )
        return overlaid(base, asked, named, free=() if self.is_trusted else needs)

    def network(
        self, policy: str, config: Config, model: Callable[..., Any] | None = None
    ) -> PolicyNetwork:
        env, kind = self.env(policy), self.policies[policy]["policy_kind"]
        name = encoder_name(config.model, env)
        if model is None:
            plugins = [each for each in config.plugins if not is_tied_to_its_process(each)]
            model = Registry(plugins).load("models", name, "model.custom_model")
        else:  # it can bring the options that were Python objects
            options = config.model.custom_model_config.items()
            kept = {option: value for option, value in options if not holds_placeholder(value)}
            config = replace(config, model=replace(config.model, custom_model_config=kept))
        with torch.random.fork_rng([]):  # initial weights would use up the caller's random numbers
            plain = replace(config, precision="float32")  # as the weights are
            network = ModelFactory(plain, env, model, config.fast_path).network(kind)
        network.load_weights(self.policies[policy]["model"])
        return network


def _names_code(value: Any) -> bool:
    return ":" in value if isinstance(value, str) else bool(value)


def open_saved(path: str | Path) -> Saved:
    """`path` is a run directory, for its newest checkpoint, or a checkpoint file."""
    content, run_dir = open_checkpoint(Path(path), "checkpoint")
    config = run_config(run_dir) if run_dir else parse_saved(content["config"])
    return Saved(config, content, is_trusted=run_dir is not None)


def load_policy(
    path: str | Path, *, model: Callable[..., Any] | None = None, policy: str | None = None
) -> Policy:
    """The policy in a checkpoint file, or in a run directory's newest checkpoint, on the CPU.

    `model` is the class of a custom model that cannot be found by its saved name. Where several
    policies were trained, `policy` is the name of one, or of one of its agents.
    """
    saved = open_saved(path)
    config = saved.config_with(
        DEFAULTS, (), needs=[] if model is not None else ["model.custom_model"]
    )
    name = saved.choose(policy)
    return Policy(saved.network(name, config, model), saved.env(name))
