"""Where a run will differ from what its config says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlkit.config.keys import DEFAULTS, KEYS, idle_cases, left_to_rlkit, value_of
from rlkit.config.policies import own_values
from rlkit.config.rules import spell
from rlkit.config.schema import NO_ENV, Config, ModelConfig
from rlkit.config.secrets import without_secrets
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.planning.model import (
    PolicySetup,
    callback_labels,
    has_convolutions,
    has_custom_distribution,
)
from rlkit.planning.sampling import SamplingPlan


@dataclass(frozen=True)
class Notice:
    """One difference between what the config asks for and what the run does."""

    key: str
    requested: Any
    used: Any
    """None for a key that has no effect."""
    reason: str

    def __str__(self) -> str:
        change = "has no effect" if self.used is None else f"becomes {spell(self.used)}"
        return f"{self.key}={spell(self.requested)} {change}: {self.reason}."


class Caution(Notice):
    """A notice about a setting that takes effect, with a consequence that is easy to miss."""

    def __str__(self) -> str:
        return f"{self.key}={spell(self.requested)}: {self.reason}."


@dataclass(frozen=True)
class Use:
    """One policy's use of one key: all that decides whether the key has an effect."""

    key: str
    config: Config
    model: ModelConfig
    algorithm: AlgorithmSpec
    setup: PolicySetup
    policy: PolicySpec
    env: EnvInfo
    sampling: SamplingPlan
    evaluates_on_request: bool

    @property
    def has_an_env(self) -> bool:
        return bool(self.config.env.id != NO_ENV or self.config.evaluation.env)

    @property
    def has_convolutions(self) -> bool:
        is_whole = self.setup.whole_model  # and any critics then have the built-in encoder
        model = replace(self.model, custom_model=None) if is_whole else self.model
        return has_convolutions(model, self.policy.env)

    @property
    def has_custom_distribution(self) -> bool:
        return has_custom_distribution(self.model, self.policy.env)

    def of(self, key: str) -> Any:
        return value_of(self.config, key)

    def is_zero(self, key: str) -> bool:
        """Return whether it is this key, with the 0 that says that there is none of something."""
        return self.key == key and self.of(key) == 0

    def why_idle(self) -> str | None:
        case = next((case for case in reversed(idle_cases(self.key)) if case.holds(self)), None)
        return case and case.reason.format(
            algorithm=self.config.algorithm.name,
            optimizer=self.config.optimizer.name,
            memory=self.model.memory,
            distribution=self.model.distribution,
            policy=self.policy.name,
        )


def idle_keys(
    config: Config,
    env: EnvInfo,
    setups: Mapping[str, PolicySetup],
    sampling: SamplingPlan,
    evaluates_on_request: bool,
) -> Iterator[Notice]:
    """Yield a notice for each key that was changed from its default and will not be read."""

    def why_idle(key: str, policy: PolicySpec) -> str | None:
        setup = setups[policy.name]
        parts = setup.config, setup.config.model, setup.algorithm, setup
        return Use(key, *parts, policy, env, sampling, evaluates_on_request).why_idle()

    chosen, own = left_to_rlkit(config), {x.name: own_values(config, x.name) for x in env.policies}
    for key in KEYS:
        if key not in chosen and (value := value_of(config, key)) != value_of(DEFAULTS, key):
            reasons = [
                f"multi_agent.policies.{x.name} has its own"
                if key in own[x.name]
                else why_idle(key, x)
                for x in env.policies
            ]
            if all(reasons):
                yield Notice(key, without_secrets(value, key), None, str(reasons[0]))
    for spec in env.policies:
        for key, value in own[spec.name].items():
            is_adopted = spec.frozen and spec.checkpoint and not key.startswith("optimizer.")
            is_changed = key in KEYS and value != value_of(DEFAULTS, key) and not is_adopted
            if is_changed and (why := why_idle(key, spec)):
                shown = without_secrets(value, key)
                yield Notice(f"multi_agent.policies.{spec.name}.{key}", shown, None, why)
    yield from _idle_options(config)


def _idle_options(config: Config) -> Iterator[Notice]:
    league, labels = config.multi_agent.league, callback_labels(config.callbacks)
    switch = "pool_size is 0" if league.enabled else "enabled is false"
    for name, value in config.multi_agent.self_play.items():
        if not (league.enabled and league.pool_size) and name not in ("enabled", switch.split()[0]):
            key = f"multi_agent.self_play.{name}"
            yield Notice(key, value, None, f"multi_agent.self_play.{switch}")
    for name, settings in config.callback_config.items():
        if name not in labels:
            shown = without_secrets(settings)
            yield Notice(f"callback_config.{name}", shown, None, "it is not in callbacks")
