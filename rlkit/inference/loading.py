"""Loads the policies in a checkpoint."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rlkit.checkpoints.format import choose_policy
from rlkit.checkpoints.manager import open_checkpoint
from rlkit.checkpoints.run_config import run_config
from rlkit.checkpoints.spaces import rebuild_env
from rlkit.config.keys import DEFAULTS, unknown_key
from rlkit.config.policies import policy_config
from rlkit.config.saved import overlaid, parse_saved
from rlkit.config.schema import Config
from rlkit.config.trust import (
    MODEL_CODE,
    refuse_unvouched,
    risky_settings,
    risky_settings_of_policy,
    unvouched,
)
from rlkit.envs.differences import stored_differences
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.errors import ConfigError
from rlkit.inference.policy import EitherLayoutPolicy, Policy, adapted_policy
from rlkit.inference.sb3 import sb3_checkpoint
from rlkit.models.factory import ModelFactory
from rlkit.models.network import PolicyNetwork
from rlkit.planning.logs import observed_columns
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import Registry
from rlkit.references import Reference, holds_placeholder, is_tied_to_its_process

# What a saved run says about these has no bearing on using its policy.
_FROM_THE_CALLER = "command", "device", "quiet", "strict", "callbacks", "callback_config"


@dataclass(frozen=True)
class Saved:
    """A checkpoint with its config, from which policies are built."""

    config: Config
    content: dict[str, Any]
    path: Path
    run_dir: Path | None
    """None for a file on its own."""
    asked: Config
    """What the user has given, and so vouches for."""

    @property
    def policies(self) -> dict[str, dict[str, Any]]:
        return self.content["policies"]

    @property
    def is_float64(self) -> bool:
        return any(policy["env"]["is_float64"] for policy in self.policies.values())

    def choose(self, wanted: str | None) -> str:
        return choose_policy(self.content, wanted, "policy")

    def env(self, policy: str) -> EnvInfo:
        return rebuild_env(self.policies[policy]["env"])

    def state_need(self, policy: str) -> str | None:
        return "The checkpoint" if self.policies[policy]["env"]["state_size"] else None

    def config_with(self, asked: Config, named: Sequence[str], needs: Sequence[str]) -> Config:
        """Return the config with the caller's changes.

        `needs` has the keys that will import code.
        """
        name = min(
            asked.algorithm.declared.keys() - self.config.algorithm.declared.keys(), default=None
        )
        if name is not None:
            raise ConfigError(unknown_key(f"algorithm.{name}"))
        base = replace(self.config, **{key: getattr(DEFAULTS, key) for key in _FROM_THE_CALLER})
        if not (self.run_dir or asked.trust_code):  # its model may well do without them
            base = replace(base, plugins=())
        is_foreign = not self.run_dir or self._unvouched(risky_settings(base, needs))
        config = overlaid(base, asked, named, free=needs if is_foreign else ())
        refuse_unvouched(self._unvouched(risky_settings(config, ["plugins", *needs])), self.path)
        return config

    def require_fit(self, policy: str, now: EnvInfo, env_id: str) -> None:
        if found := stored_differences(self.env(policy), now):
            raise ConfigError(
                f"env.id={env_id} has other spaces than the policy was trained for: "
                f"{'; '.join(found)}."
            )

    def playing(self, spec: PolicySpec, env_id: str) -> str:
        """Return the policy that takes this place in an env, which has to fit it."""
        self.require_fit(name := self.choose(spec.name if spec.agents else None), spec.env, env_id)
        return name

    def require_trust(self, policy: str, keys: Collection[str]) -> None:
        """Require trust for those of these keys that the policy overrides."""
        settings = risky_settings_of_policy(self.config, policy, keys)
        refuse_unvouched(self._unvouched(settings), self.path)

    def _unvouched(self, settings: list[str]) -> list[str]:
        return unvouched(settings, self.asked, self.run_dir)

    def network(self, policy: str, config: Config, **model: Any) -> PolicyNetwork:
        """`config` is the run's. `model` has keys that stand in for the policy's."""
        self.require_trust(policy, {*MODEL_CODE} - {f"model.{name}" for name in model})
        config = policy_config(config, policy)
        config = replace(config, model=replace(config.model, **model))
        env, kind = self.env(policy), self.policies[policy]["policy_kind"]
        is_given = isinstance(config.model.custom_model, Reference)
        registry = Registry()
        are_given = is_given and not (config.model.memory or config.model.distribution)
        if config.plugins and not (are_given and kind in registry.entries["heads"]):
            registry = _registry(config)
        parts = ModelParts.find(config.model, kind, env, registry)
        with torch.random.fork_rng([]):  # initial weights would use up the caller's random numbers
            plain = replace(config, precision="float32")  # as the weights are
            network = ModelFactory(plain, env, parts).network()
        network.load_weights(self.policies[policy]["model"])
        return network


def open_weights(path: Path, key: str) -> tuple[dict[str, Any], Path | None]:
    """Open a checkpoint as `open_checkpoint` does, or a Stable-Baselines3 model."""
    is_theirs = path.suffix.lower() == ".zip" and path.is_file()
    return (sb3_checkpoint(path), None) if is_theirs else open_checkpoint(path, key)


def open_saved(path: str | Path, asked: Config = DEFAULTS) -> Saved:
    """`path` is a run directory, for its newest checkpoint, or a checkpoint file."""
    content, run_dir = open_weights(Path(path), "checkpoint")
    config = run_config(run_dir) if run_dir else parse_saved(content["config"])
    return Saved(config, content, Path(path), run_dir, asked)


def open_asked(asked: Config) -> Saved:
    """Open the `checkpoint` of a command that needs one."""
    if asked.checkpoint is None:
        raise ConfigError(
            f"command={asked.command} needs checkpoint=RUN_DIR, or a checkpoint file."
        )
    return open_saved(asked.checkpoint, asked)


def load_policy(
    path: str | Path,
    *,
    model: Callable[..., Any] | None = None,
    policy: str | None = None,
    memory: Callable[..., Any] | None = None,
    distribution: Callable[..., Any] | None = None,
    trust_code: bool = False,
    adapt: bool = True,
) -> Policy:
    """Load the policy of a checkpoint file, or of a run's newest checkpoint, on the CPU.

    A `.zip` is taken for a Stable-Baselines3 model.

    `model`, `memory` and `distribution` are the classes of custom parts that cannot be found by
    their saved names. Where several policies were trained, `policy` is the name of one, or of one
    of its agents. With `trust_code`, a run that somebody else made may name code to import.
    Without `adapt`, it takes and gives the values of the basic spaces that any `SpaceAdapter` made.
    """
    saved = open_saved(path, asked := replace(DEFAULTS, trust_code=trust_code))
    parts = {"custom_model": model, "memory": memory, "distribution": distribution}
    given: dict[str, Any] = {n: Reference.to(part) for n, part in parts.items() if part is not None}
    needs = [key for key in MODEL_CODE if key.removeprefix("model.") not in given]
    config = saved.config_with(asked, (), needs)
    name = saved.choose(policy)
    if model is not None:  # it can bring the options that were Python objects
        options = policy_config(config, name).model.custom_model_config.items()
        given["custom_model_config"] = {n: x for n, x in options if not holds_placeholder(x)}
    columns = observed_columns(config)
    parts_of_it = saved.network(name, config, **given), saved.env(name), columns
    if saved.content.get("takes_channels_first"):
        return EitherLayoutPolicy(*parts_of_it)
    if not adapt:
        return Policy(*parts_of_it)
    return adapted_policy(*parts_of_it, lambda x: _registry(config).registered("spaces", x).load(x))


def _registry(config: Config) -> Registry:
    return Registry([each for each in config.plugins if not is_tied_to_its_process(each)])
