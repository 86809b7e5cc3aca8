"""What a run does with logs, and what it cannot do with them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.config.keys import DEFAULTS
from rlkit.config.parse import with_settled
from rlkit.config.schema import NO_ENV, Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.planning.model import PolicySetup

ESTIMATE = "estimate/return"
FINGERPRINT, LOCATION = "data.fingerprint", "data.location"
COLUMN_ORDER, READING, TEXT_LABELS = "data.column_order", "data.reading", "data.text_labels"
"""What a run notes in `chosen` about its logs. Those without `READING` are of the first reader."""
_USUAL_UPDATES, _USUAL_SHARE = 30_000, 0.5


@dataclass(frozen=True)
class LogsPlan:
    """What was read from `data.path`."""

    episodes: int
    steps: int
    terminated: int
    """How many of the episodes were. The others count as truncated."""
    held_out: int
    returns: tuple[float, float, float]
    """The lowest, the mean and the highest."""
    observations: str
    actions: tuple[str, ...]
    """The range of each, in words."""
    left_out: tuple[str, ...]
    why_no_estimate: str | None
    memory_bytes: int
    cuts: tuple[str, ...] = ()
    """Where episodes were cut because their rows were not successive, in words."""
    filled: tuple[str, ...] = ()


def logs_path(config: Config) -> str:
    """Return where the logs are. A saved run finds them from any folder, unless they have moved."""
    path = str(config.data.path)
    location = config.chosen.get(LOCATION, {}).get(path, path)
    return location if Path(location).exists() else path


def observed_columns(config: Config) -> list[str]:
    """Return the names that logs gave the observation's values, unless those only number them."""
    return config.data.columns.get("obs") or config.chosen.get(COLUMN_ORDER, {}).get("obs", [])


def acted_columns(config: Config) -> list[str]:
    """Return the names that logs gave the action's values."""
    noted = config.chosen.get(COLUMN_ORDER, {}).get("action", [])
    return config.data.columns.get("action") or noted


def is_of_first_reader(config: Config) -> bool:
    """Return whether a saved run began before rows were checked, and categories were numbers."""
    return FINGERPRINT in config.chosen and READING not in config.chosen


def with_share_settled(config: Config, algorithm: AlgorithmSpec) -> Config:
    """Decide whether the run learns from logs alone, and give such a run its defaults."""
    who, has_env = f"algorithm.name={config.algorithm.name}", config.env.id != NO_ENV
    if config.data.path is None:
        if not has_env:
            raise ConfigError(f"env.id={NO_ENV} leaves nothing to learn from. Set data.path.")
        if algorithm.offline and config.data.share != 0:
            raise ConfigError(f"{who} learns from logs. Set data.path.")
    elif not algorithm.replay:
        raise ConfigError(
            f"{who} learns only from the steps that it has just taken, and not from data.path. "
            "Use algorithm=iql, td3bc, cql or bc, or with an env sac, td3 or dqn."
        )
    else:
        steps_an_env = has_env and (config.init_from or not algorithm.offline)
        config = with_settled(config, {"data.share": _USUAL_SHARE if steps_an_env else 1.0})
    if not config.data.is_only_source:
        if not has_env:
            raise ConfigError(
                f"data.share={config.data.share} leaves a part to an env. Set env.id."
            )
        if config.stop.updates:
            raise ConfigError("stop.updates is for logs alone. Set stop.timesteps_total instead.")
        return config
    if not algorithm.offline:
        raise ConfigError(
            f"{who} has to try its own actions, and diverges on logs alone. Use algorithm=iql, "
            "td3bc, cql or bc, or give it an env.id and a data.share below 1."
        )
    if config.stop.episode_return_mean is not None:
        raise ConfigError("stop.episode_return_mean: logs play no episodes. Use stop.patience.")
    return with_settled(
        config, {"stop.updates": _USUAL_UPDATES} if config.stop == DEFAULTS.stop else {}
    )


def with_score_settled(config: Config, logs: LogsPlan) -> Config:
    """Rank a run that has no episodes of its own by its evaluations, or else by its estimates."""
    score: Any = None
    if config.evaluation.every_iterations:
        score = "evaluation/return_mean"
    elif config.estimate.every_iterations and not logs.why_no_estimate:
        score = ESTIMATE
    if not (config.data.is_only_source and score):
        return config
    return with_settled(config, {"objective": score, "checkpoints.best_by": score})


def check_logs(setup: PolicySetup, env: EnvInfo) -> None:
    config = setup.config
    if config.data.path is None:
        return
    obstacles = {
        f"algorithm.hindsight={config.algorithm.hindsight}": config.algorithm.hindsight,
        "env.info_keys": config.env.info_keys,
        **{
            f"callback {label}, which would not see the logged steps": True
            for label in (*setup.transforms, *setup.edits_batches)
        },
    }
    if obstacle := next((name for name, holds in obstacles.items() if holds), None):
        raise ConfigError(f"data.path does not work with {obstacle}. Remove that.")
    if config.data.is_only_source and config.data.record:
        raise ConfigError("data.record: a run on logs alone takes no steps. Remove it.")
