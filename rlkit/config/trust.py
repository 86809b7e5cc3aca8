"""Somebody else's files are data: they choose no code to import and no server to contact."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlkit.config.keys import value_of
from rlkit.config.policies import own_values
from rlkit.config.schema import Config
from rlkit.config.secrets import without_password
from rlkit.config.signatures import is_signed
from rlkit.errors import ConfigError
from rlkit.importing import own_modules

MODEL_CODE = "model.custom_model", "model.memory", "model.distribution"
ENV_CODE = "env.id", "env.wrappers", "evaluation.env", "evaluation.opponent"
"""The keys that can make a policy, and an env to play it in, import something."""

ALWAYS_RISKY = "plugins", "tracking.uri", "sampler.address", "data.record"
"""Any value of these names code, a server or a file to write. Other keys need a colon to."""
_TRAINING_CODE = "optimizer.name", "algorithm.name", "algorithm.advantage_estimator"
_RISKY = *ALWAYS_RISKY, *MODEL_CODE, *ENV_CODE, *_TRAINING_CODE, "callbacks", "tournament.players"


def risky_settings(config: Config, keys: Iterable[str] = _RISKY) -> list[str]:
    """Return `key=name` for the code and the servers that these keys name."""
    return [setting for key in keys for setting in _settings(key, value_of(config, key))]


def risky_settings_of_policy(
    config: Config, policy: str, keys: Iterable[str] = ("player", *MODEL_CODE, *_TRAINING_CODE)
) -> list[str]:
    values = config.multi_agent.policies.get(policy, {}) | own_values(config, policy)
    return [setting for key in keys for setting in _settings(key, values.get(key))]


def all_risky_settings(config: Config) -> list[str]:
    policies = config.multi_agent.policies
    of_policies = (each for name in policies for each in risky_settings_of_policy(config, name))
    return [*risky_settings(config), *of_policies]


def unvouched(settings: Iterable[str], asked: Config, run_dir: Path | None) -> list[str]:
    """Return those that this user has neither given now nor signed in the run's directory."""
    given = all_risky_settings(asked)
    return [
        setting
        for setting in dict.fromkeys(settings)
        if not (asked.trust_code or setting in given or _is_in_this_program(setting))
        and not (run_dir and is_signed(run_dir, setting))
    ]


def _is_in_this_program(setting: str) -> bool:
    """Return whether it names what one of the user's own modules, imported already, has defined."""
    module, _, name = setting.partition("=")[2].partition(":")
    defined_in = (
        getattr(vars(sys.modules[module]).get(name), "__module__", None)
        if module in sys.modules
        else None
    )
    return defined_in == module and module in own_modules()


def refuse_unvouched(settings: list[str], source: str | Path) -> None:
    if settings:
        raise ConfigError(
            f"{source} is not known to be yours, and it names code to run, a server to contact or "
            f"a file to write: {', '.join(settings)}. If you trust that, set trust_code=true, or "
            "give those keys yourself."
        )


def require_trust(config: Config, asked: Config, run_dir: str | Path) -> Config:
    """Return the `config` that was made of a run's and of what the user `asked` for."""
    refuse_unvouched(unvouched(all_risky_settings(config), asked, Path(run_dir)), run_dir)
    return config


def _settings(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):  # a wrapper, or evaluation.env
        yield from _settings(key, [value.get("id"), value.get("wrappers")])
    elif isinstance(value, list | tuple):
        yield from (setting for entry in value for setting in _settings(key, entry))
    elif isinstance(value, str) and (key in ALWAYS_RISKY or ":" in value):
        yield f"{key}={without_password(value)}"
