"""Refuses the sweep settings of experiment files where Hydra would pass over them."""

from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlkit.config.command_line import command_line
from rlkit.config.explain import explained_hydra_errors
from rlkit.errors import ConfigError


def check_swept_presets(config: DictConfig) -> None:
    """Hydra sets a sweep up before it reads any file that the sweep itself chooses among."""
    loader, parser = GlobalHydra.instance().config_loader(), OverridesParser.create()
    typed = [*_plain(config.hydra.overrides.task), *_plain(config.hydra.overrides.hydra)]
    params = [f"{key}={values}" for key, values in _params(config.hydra).items()]
    given = {each.key_or_group: each for each in parser.parse_overrides([*params, *typed])}
    for group, swept in given.items():
        if not (swept.is_choice_sweep() and loader.get_group_options(group)):
            continue
        others = [a for a in typed if parser.parse_override(a).key_or_group != group]
        for option in swept.sweep_string_iterator():
            choice = f"{swept.get_key_element()}={option}"
            with explained_hydra_errors():
                own = loader.load_configuration("config", [*others, choice], RunMode.MULTIRUN).hydra
            if lost := _differences(own, config.hydra, given):
                raise ConfigError(
                    f"{choice} sets {', '.join(lost)}, which Hydra does not read from a file that "
                    f"is itself swept over. Run a sweep for each {group}, as in: "
                    f"{command_line('-m', choice)}"
                )


def check_single_run(hydra: Any, keys: list[str]) -> None:
    """`keys` are those that the user has set, which win over a sweep's values."""
    if unused := [key for key in _params(hydra) if key.lstrip("+") not in keys]:
        raise ConfigError(
            f"hydra.sweeper.params has values for {', '.join(unused)}, which only a sweep reads. "
            "Add -m on the command line, or for one run give each of them a value."
        )


def _differences(own: Any, used: Any, given: dict[str, Any]) -> list[str]:
    lost = [f"hydra.sweeper.params.{key}" for key in _params(own) if key.lstrip("+") not in given]
    for part in ("sweeper", "launcher"):
        if _plain(own[part]) | {"params": None} != _plain(used[part]) | {"params": None}:
            lost.append(f"hydra.{part}")
    return lost


def _params(hydra: Any) -> dict[str, Any]:
    return _plain(hydra.sweeper).get("params") or {}


def _plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=False)
