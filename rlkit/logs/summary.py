"""What the plan says about logs, and what a run keeps of them in its config."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from rlkit.config.parse import with_settled
from rlkit.config.schema import NO_ENV, Config
from rlkit.envs.spaces.actions import Choices
from rlkit.envs.spaces.nested import at
from rlkit.envs.spaces.written import write_space
from rlkit.errors import ConfigError
from rlkit.logs.from_minari import find_dataset
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs, are_numbered
from rlkit.messages import counted
from rlkit.planning.logs import LogsPlan

FINGERPRINT = "data.fingerprint"
"""Among the values in a run's `chosen`."""
_MOST_FEATURES = 2000


def with_logs_noted(config: Config, logs: Logs) -> Config:
    """Record the logs' fingerprint in the config, and what was inferred from their columns."""
    if config.resume and config.chosen.get(FINGERPRINT, logs.fingerprint) != logs.fingerprint:
        raise ConfigError(
            f"data.path={config.data.path} has changed since the run began, so other episodes "
            f"would be held out. Restore it, or start a new run with init_from={config.resume}."
        )
    is_derived = config.env.id == NO_ENV and not config.env.action_space
    if is_derived and not find_dataset(str(config.data.path)):
        config = with_settled(config, {"env.action_space": write_space(logs.env.action_space)})
    # Another file that is read for this policy may have the same columns in another order.
    columns = {"obs": logs.obs_columns, "action": logs.action_columns}
    if named := {role: names for role, names in columns.items() if not are_numbered(names)}:
        config = with_settled(config, {"data.columns": named})
    return replace(config, chosen=config.chosen | {FINGERPRINT: logs.fingerprint})


def held_out_by(config: Config, logs: Logs) -> np.ndarray:
    """Return a mask of the episodes that a run does not train on. With an env it needs none."""
    return logs.held_out(config.data.holdout if config.data.is_only_source else 0)


def why_no_estimate(logs: Logs, episodes: int) -> str | None:
    """Return what keeps so many of these logs' episodes from giving an estimate."""
    if logs.env.observations.features > _MOST_FEATURES:
        return f"the observations have more than {_MOST_FEATURES:,} features"
    if episodes < FEWEST_HELD_OUT:
        return (
            f"it needs {FEWEST_HELD_OUT} held-out episodes. Raise data.holdout, or cut long "
            "episodes with env.horizon"
        )
    return None


def summarize_logs(config: Config, logs: Logs) -> LogsPlan:
    returns, held_out = logs.returns(), int(held_out_by(config, logs).sum())
    left_out = list(logs.left_out)
    if unfinished := int(np.count_nonzero(logs.has_action & ~logs.is_step)):
        episodes = counted(unfinished, "episode")
        left_out.append(f"the last step of {episodes}, which has no next observation")
    return LogsPlan(
        episodes=len(logs.lengths),
        steps=int(logs.is_step.sum()),
        terminated=int(logs.terminated.sum()),
        held_out=held_out,
        returns=(float(returns.min()), float(returns.mean()), float(returns.max())),
        observations=_observed(logs),
        actions=tuple(_action_ranges(logs)),
        left_out=tuple(left_out),
        why_no_estimate=why_no_estimate(logs, held_out),
        memory_bytes=logs.nbytes,
    )


def _observed(logs: Logs) -> str:
    """Count the features, and name their columns in order, with any categories."""
    space, labels = logs.env.observation_space, logs.env.options.labels
    names = list(space.spaces) if isinstance(space, spaces.Dict) else logs.obs_columns
    parts = [
        f"{name} ({', '.join(labels[f'obs.{name}'])})" if f"obs.{name}" in labels else str(name)
        for name in names
    ]
    count = f"{logs.env.observations.features} features"
    return textwrap.shorten(f"{count}: {', '.join(parts)}", 200) if parts else count


def _action_ranges(logs: Logs) -> Iterator[str]:
    codec, taken = logs.env.actions, logs.action[logs.has_action]
    extremes = codec.decode(np.stack([taken.min(0), taken.max(0)]))
    for path, part in codec.leaves:
        name = ".".join(["action", *map(str, path)])
        if labels := logs.env.options.labels.get(name):
            yield f"{name} is one of {', '.join(labels)}"
            continue
        ranges = np.reshape(at(extremes, path), (2, -1)).T
        names = [f"{name}[{index}]" for index in range(len(ranges))] if len(ranges) > 1 else [name]
        if not path and len(logs.action_columns) == len(ranges):
            names = logs.action_columns
        kind = "choices" if isinstance(part, Choices) else "from"
        for column, (low, high) in zip(names, ranges, strict=True):
            yield f"{column} {kind} {low:.4g} to {high:.4g}"
