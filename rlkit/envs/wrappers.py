"""`env.wrappers`."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from gymnasium.error import DependencyNotInstalled

from rlkit.errors import ConfigError, did_you_mean
from rlkit.importing import check_options, import_object, own_copy


def apply_wrappers(env: Any, wrappers: Sequence[Mapping[str, Any]], standard: ModuleType) -> Any:
    """Wrap `env`, the first entry innermost. A bare name is looked up in `standard`."""
    for index, wrapper in enumerate(wrappers):
        key, options = f"env.wrappers[{index}]", own_copy(dict(wrapper))
        name = options.pop("id")
        if ":" in name:
            wrap = import_object(name, f"{key}={name}")
        elif name in standard.__all__:
            wrap = getattr(standard, name)
        else:
            raise ConfigError(
                f"{key}={name}: {standard.__name__} has no such wrapper."
                f"{did_you_mean(name, standard.__all__)} For your own, write module:Class."
            )
        check_options(wrap, options, key, positional=1)
        try:
            env = wrap(env, **options)
        except DependencyNotInstalled as error:
            raise ConfigError(f"{key}={name}: {error}") from None
    return env
