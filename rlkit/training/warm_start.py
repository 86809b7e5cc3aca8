"""Starts a policy from the weights of another run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rlkit.checkpoints.format import counterpart
from rlkit.checkpoints.spaces import rebuild_env
from rlkit.config.policies import policy_config
from rlkit.config.saved import parse_saved, unfitting
from rlkit.envs.differences import space_differences
from rlkit.errors import ConfigError
from rlkit.inference.loading import open_weights
from rlkit.job import PolicyJob
from rlkit.learning.learner import Learner
from rlkit.learning.networks import saved_networks
from rlkit.messages import logger
from rlkit.models.network import PolicyNetwork, misfits

_MODEL = "model.", "env.normalize_obs", "algorithm.dueling"
# These set only where training starts, or how the model's code is found.
_NOT_OF_THE_MODEL = (
    *(
        "model.max_seq_len",
        "model.burn_in",
        "model.log_std_init",
        "model.attention_init_gru_gate_bias",
    ),
    *("model.custom_model", "model.memory", "model.encoder", "model.convolve_stacks"),
)
_MOST_LISTED = 12


class WarmStart:
    """The model comes first, for `on_run_start` to see. What that adds comes after."""

    def __init__(self, policy: PolicyJob, key: str, path: str, content: dict[str, Any]) -> None:
        self._policy, self._setting = policy, f"{key}={path}"
        self._is_init_from = key == "init_from"
        self._is_strict = policy.config.init_strict or not self._is_init_from
        name = counterpart(content, policy.name, policy.spec.agents, key)
        self._saved = content["policies"][name]
        self._config = policy_config(parse_saved(content["config"]), name)
        self._networks_loaded: set[str] = set()
        progress = content["progress"]
        self.origin = (
            f"{Path(path).resolve()}, iteration {progress['iterations']}, "
            f"step {progress['timesteps']}"
        )

    def load_model(self, model: PolicyNetwork, learner: Learner | None) -> None:
        config, weights = self._policy.config, dict(self._saved["model"])
        changes = unfitting(self._config, config, _MODEL, _NOT_OF_THE_MODEL)
        self._check_heads(model)
        self._check_spaces()
        if self._is_strict:
            self._report(misfits(model, weights), changes)
        if changes and self._is_strict:
            raise ConfigError(
                f"{self._setting} was trained with other settings, and would not act as it "
                f"learned to: {changes}. Give this run the checkpoint's{self._way_out}."
            )
        if changes:
            logger.info(f"{self._setting} was trained with other settings: {changes}.")
        if not config.env.normalize_obs:  # another run's statistics would be frozen into this one
            weights |= {n: x for n, x in model.state_dict().items() if n.startswith("filter.")}
        self._report(left_out := _load_what_fits(model, weights))
        if learner is not None:
            names = ["return_moments"] + (["obs_moments"] if "filter.shift" not in left_out else [])
            learner.load_normalizers(self._saved, names)
            self.load_networks(learner)
            self._keep_the_critics_units(learner)

    def load_networks(self, learner: Learner) -> None:
        """Load the networks that have been added since the last call."""
        networks, saved = learner.networks, saved_networks(self._saved)
        new = networks.added.keys() - self._networks_loaded
        self._networks_loaded |= new
        modules = {name: module for name, module in networks.modules.items() if name in new}
        for name in modules.keys() & saved.keys():
            changes = _load_what_fits(modules[name], saved[name])
            self._report({part: f"{name}.{change}" for part, change in changes.items()})
        for name in networks.targets.keys() & new:
            networks.targets[name].catch_up()
            if self._is_init_from:
                _load_what_fits(networks.targets[name].module, saved.get(name, {}))
        if fresh := [name for name in modules if name not in saved]:
            logger.info(f"{self._setting} has no {' or '.join(fresh)}. They start afresh.")

    def _check_heads(self, model: PolicyNetwork) -> None:
        then, now = self._saved["policy_kind"], self._policy.algorithm.policy
        fitting = (
            dict(model.named_parameters()).keys() - misfits(model, self._saved["model"]).keys()
        )
        if then != now and (self._is_strict or not fitting):
            raise ConfigError(
                f"{self._setting} holds the {then} heads of {self._config.algorithm.name}, and "
                f"algorithm.name={self._policy.config.algorithm.name} trains {now} ones. Their "
                "outputs mean different things, so these weights do not fit. Use an algorithm of "
                f"the first kind{self._way_out if fitting else ''}."
            )
        if not (fitting or self._is_strict):
            raise ConfigError(f"{self._setting}: none of its weights fits this run's policy.")

    def _check_spaces(self) -> None:
        found = "; ".join(space_differences(rebuild_env(self._saved["env"]), self._policy.spec.env))
        if found and self._is_strict:
            raise ConfigError(
                f"{self._setting} was trained for other spaces, and would not act as it learned "
                f"to: {found}. Give this run the checkpoint's{self._way_out}."
            )
        if found:
            logger.info(f"{self._setting} was trained for other spaces: {found}.")

    def _keep_the_critics_units(self, learner: Learner) -> None:
        scaler, moments = learner.postprocessor.reward_scaler, self._saved.get("return_moments")
        if scaler is not None and moments is None:
            scaler.keep_raw_units()
            logger.info(f"{self._setting} values rewards in raw units, so they stay unscaled.")
        elif scaler is None and moments and not moments["is_off"] and self._is_strict:
            raise ConfigError(
                f"{self._setting} values rewards in scaled units, and this run has "
                f"env.normalize_reward=false. Remove that{self._way_out}."
            )

    @property
    def _way_out(self) -> str:
        return ", or set init_strict=false to load what fits" if self._is_init_from else ""

    def _report(self, changes: Mapping[str, str], settings: str = "") -> None:
        if not changes:
            return
        if not self._is_strict:
            logger.info(f"{self._setting} is loaded without {'; '.join(changes.values())}.")
            return
        listed = "; ".join([*changes.values()][:_MOST_LISTED])
        listed += f"; and {len(changes) - _MOST_LISTED} more" if len(changes) > _MOST_LISTED else ""
        listed += f". Of its settings, this run changes {settings}" if settings else ""
        raise ConfigError(
            f"{self._setting} has other shapes than this run: {listed}. Give this run the "
            f"checkpoint's model keys and spaces{self._way_out}."
        )


def warm_starts(policies: Mapping[str, PolicyJob]) -> dict[str, WarmStart]:
    """Return each policy's warm start. Its own `checkpoint` takes precedence over `init_from`."""
    starts, opened = {}, dict[str, Any]()
    for name, policy in policies.items():
        key = f"multi_agent.policies.{name}.checkpoint" if policy.spec.checkpoint else "init_from"
        if path := policy.spec.checkpoint or policy.config.init_from:
            opened[path] = opened.get(path) or open_weights(Path(path), key)[0]
            starts[name] = WarmStart(policy, key, path, opened[path])
    return starts


def _load_what_fits(module: nn.Module, saved: Mapping[str, Tensor]) -> dict[str, str]:
    left_out = misfits(module, saved)
    module.load_state_dict({n: x for n, x in saved.items() if n not in left_out}, strict=False)
    return left_out
