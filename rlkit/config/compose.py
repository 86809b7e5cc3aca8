"""Composes a `Config` with Hydra, for the command line and for Python callers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict

from rlkit.config.explain import explained_hydra_errors
from rlkit.config.keys import DEFAULTS, KEYS, SECTIONS, as_plain_data, flatten, set_value
from rlkit.config.parse import parse_config
from rlkit.config.rules import POLICY_SECTIONS, choice
from rlkit.config.saved import overlaid, saved_config
from rlkit.config.schema import AUTO_KEYS, Config
from rlkit.config.sources import rlkit_sources
from rlkit.config.sweep_settings import check_single_run
from rlkit.config.trust import require_trust

CONFIG_MODULE = "rlkit.conf"


def compose_config(
    overrides: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
    config_dir: str | Path | None = None,
    plugin_dirs: Sequence[Path] = (),
    config_of_run: Callable[[str], Config] = saved_config,
    is_one_run: bool = False,
) -> Config:
    """Compose the config from command-line `overrides`, and then apply Python `values`."""
    flat = flatten(values or {})
    presets = {key: flat.pop(key) for key in SECTIONS if isinstance(flat.get(key), str)}
    overrides = [*overrides, *(f"{group}={option}" for group, option in presets.items())]
    with rlkit_sources(config_dir, plugin_dirs), _own_hydra(), explained_hydra_errors():
        for key in [key for key in flat if key not in KEYS and isinstance(flat[key], str)]:
            if _is_group(key.lstrip("+")):  # a user's or a plugin's own group
                overrides.append(f"+{key.lstrip('+')}={flat.pop(key)}")
        if not overrides and config_dir is None:
            return finish_config(deepcopy(_default_tree()), overrides, flat, config_of_run)
        tree = hydra.compose("config", overrides, return_hydra_config=True)
        if is_one_run:
            check_single_run(tree.hydra, [*given_keys(overrides), *flat])
        with open_dict(tree):
            del tree["hydra"]
        return finish_config(tree, overrides, flat, config_of_run)


@cache
def _default_tree() -> DictConfig:
    """Composing can take longer than a short run, and this reads only rlkit's own files."""
    return hydra.compose("config")


def finish_config(
    tree: DictConfig,
    overrides: Sequence[str],
    values: Mapping[str, Any],
    config_of_run: Callable[[str], Config],
) -> Config:
    """Resolve and check the `tree` that Hydra composed from `overrides`."""
    for key, value in _chosen_presets(_given(overrides)).items():
        OmegaConf.update(tree, key, value, force_add=True)
    for key, value in values.items():
        if key in KEYS and type(value) in (int, float):  # numbers may feed interpolations
            OmegaConf.update(tree, key, value, force_add=True)
    _fix_interpolated_keys(tree)
    flat = _plain(tree, resolve=True)
    for key, value in values.items():
        set_value(flat, key, value)
    if isinstance(policies := flat.get("multi_agent.policies"), Mapping):
        flat["multi_agent.policies"] = {n: _with_presets(n, own) for n, own in policies.items()}
    flat["presets"] = flat["presets"] | _presets_in(_given(overrides))
    config = parse_config(flat)
    if config.resume is None:
        return config
    resumed = overlaid(config_of_run(config.resume), config, [*named_keys(overrides), *values])
    return require_trust(resumed, config, config.resume)


def _fix_interpolated_keys(tree: DictConfig) -> None:
    """Give a key its plain default if another value interpolates it, so that the two agree."""
    written = _plain(tree, resolve=False)
    text, plain = str(written), flatten(as_plain_data(DEFAULTS))
    for key in (*AUTO_KEYS, "env.id"):
        is_used = re.search(rf"\$\{{[^{{}}]*\b{key.rpartition('.')[2]}\b", text)
        if is_used and written.get(key) == "auto":
            OmegaConf.update(tree, key, plain[key], merge=False)


def named_keys(overrides: Sequence[str]) -> list[str]:
    """Return the keys that these arguments set, themselves or through a preset."""
    given = _given(overrides)
    return [*given, *_chosen_presets(given)]


def given_keys(overrides: Sequence[str]) -> list[str]:
    return list(_given(overrides))


def _given(overrides: Sequence[str]) -> dict[str, Any]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed}


def _presets_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value and _is_group(name)}


def _is_group(name: str) -> bool:
    # The loader's own `list_groups` first copies every config that Hydra holds.
    return any(
        source.is_group("") and name in source.list("", ObjectType.GROUP)
        for source in GlobalHydra.instance().config_loader().get_sources()
    )


def _chosen_presets(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of presets that the command line chose.

    Hydra merges `+experiment` last, so the experiment's `env.id` would silently beat `env=acrobot`.
    """
    keys: dict[str, Any] = {}
    for group in SECTIONS:
        if isinstance(given.get(group), str):
            keys |= _plain(hydra.compose(f"{group}/{given[group]}"), resolve=False)
    return {
        key: value
        for key, value in keys.items()
        if not any(f"{name}.".startswith(f"{key}.") for name in given)
    }


def _with_presets(name: str, policy: Any) -> Any:
    """Expand presets in a policy's settings, such as `algorithm: dqn`, into their keys."""
    for group in POLICY_SECTIONS if isinstance(policy, Mapping) else ():
        if isinstance(option := policy.get(group), str):
            known = GlobalHydra.instance().config_loader().get_group_options(group)
            choice(*known).check(f"multi_agent.policies.{name}.{group}", option)
            keys = _plain(hydra.compose(f"{group}/{option}"), resolve=True)
            policy = {**policy, group: {}}
            for key, value in keys.items():
                section, _, own = key.partition(".")
                if section not in POLICY_SECTIONS:  # such as the sampler, which all policies share
                    continue
                if isinstance(given := policy.get(section, {}), Mapping):
                    policy[section] = {own: value, **given}
    return policy


def _plain(tree: DictConfig, resolve: bool) -> dict[str, Any]:
    return flatten(cast(dict[str, Any], OmegaConf.to_container(tree, resolve=resolve)))


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Start Hydra on rlkit's configs, and leave a calling Hydra application as it was."""
    outer = GlobalHydra.instance().hydra
    # Starting Hydra also sets these for the whole process.
    settings = {kind: copy(vars(kind())) for kind in (VersionBase, JobRuntime)}
    settings[JobRuntime]["conf"] = copy(settings[JobRuntime]["conf"])
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
        for kind, before in settings.items():
            vars(kind()).update(before)
