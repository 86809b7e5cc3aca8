"""From a checkpoint to a model that acts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.parse import parse_config
from rlkit.config.saved import CONFIG_FILE, overlaid, saved_config
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.models.agent import Agent
from rlkit.models.factory import make_agent
from rlkit.models.policy import Policy
from rlkit.planning.model import encoder_name
from rlkit.plugins.registry import Registry
from rlkit.runtime.checkpoint_file import env_of, read_checkpoint
from rlkit.runtime.checkpoints import newest_checkpoint
from rlkit.runtime.run_dir import RunDir

# What a saved run says about these has no bearing on using its policy.
_FROM_THE_CALLER = "command", "device", "quiet", "strict", "callbacks", "callback_config"


@dataclass(frozen=True)
class Saved:
    config: Config
    env: EnvInfo
    weights: dict[str, torch.Tensor]
    is_trusted: bool
    """Whether the config is a run directory's config.yaml. One inside a file may import nothing."""

    def config_with(self, asked: Config, named: Sequence[str], needs: Sequence[str]) -> Config:
        """The config with the caller's changes. `needs` has the keys that will import code."""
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

    def agent(self, config: Config, model: Callable[..., Any] | None = None) -> Agent:
        name = encoder_name(config.model, self.env)
        model = model or Registry(config.plugins).load("models", name, "model.custom_model")
        with torch.random.fork_rng([]):  # initial weights would use up the caller's random numbers
            agent = make_agent(config, self.env, model)
        agent.require_fit(self.weights)
        agent.load_state_dict(self.weights)
        return agent


def _names_code(value: Any) -> bool:
    return ":" in value if isinstance(value, str) else bool(value)


def open_saved(path: str | Path) -> Saved:
    """`path` is a run directory, for its newest checkpoint, or a checkpoint file."""
    path = Path(path).resolve()
    if path.is_file():
        content, run_dir = read_checkpoint(path), path.parents[1] if len(path.parents) > 1 else path
        is_trusted = (
            path.parent == RunDir(run_dir).checkpoints and (run_dir / CONFIG_FILE).is_file()
        )
    else:
        newest = newest_checkpoint(RunDir(path), set_aside=False)
        if newest is None:
            raise ConfigError(f"checkpoint={path}: it is not a checkpoint, or a run that has one.")
        content, run_dir, is_trusted = newest, path, True
    config = saved_config(run_dir) if is_trusted else parse_config(content["config"])
    return Saved(config, env_of(content), content["model"], is_trusted)


def load_policy(path: str | Path, *, model: Callable[..., Any] | None = None) -> Policy:
    """The policy in a checkpoint file, or in a run directory's newest checkpoint, on the CPU.

    `model` is the class of a custom model that cannot be found by its saved name.
    """
    saved = open_saved(path)
    config = saved.config_with(DEFAULTS, (), needs=() if model else ["model.custom_model"])
    return Policy(saved.agent(config, model), saved.env)
