"""A policy's config: the run's, with what `multi_agent.policies` gives that policy laid over it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlkit.config.keys import values_of
from rlkit.config.parse import parse_config
from rlkit.config.rules import POLICY_SECTIONS
from rlkit.config.schema import Config
from rlkit.errors import ConfigError

LONE_KEYS = {"normalize_obs": "env.normalize_obs", "critic": "multi_agent.critic"}
"""By their names in a policy."""

_FOR_ANY_ALGORITHM = "algorithm.gamma", "algorithm.train_batch_size"


def own_values(config: Config, policy: str) -> dict[str, Any]:
    """Return a policy's own settings, under the names of the run's keys that they override."""
    own = config.multi_agent.policies.get(policy, {})
    values = {f"{s}.{name}": x for s in POLICY_SECTIONS for name, x in own.get(s, {}).items()}
    return values | {key: own[name] for name, key in LONE_KEYS.items() if name in own}


def policy_config(config: Config, policy: str) -> Config:
    if not (own := own_values(config, policy)):
        return config
    values = values_of(config)
    if own.get("algorithm.name", config.algorithm.name) != config.algorithm.name:
        theirs = {key for key in values if key.startswith("algorithm.")} - {*_FOR_ANY_ALGORITHM}
        values = {key: value for key, value in values.items() if key not in theirs}
    with blamed_on_policy(policy):
        return parse_config(values | own)


@contextmanager
def blamed_on_policy(policy: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"For multi_agent.policies.{policy}: {error}") from None
