"""What the plan says about logs, and what a run keeps of them in its config."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.config.parse import with_settled
from rlkit.config.schema import NO_ENV, Config
from rlkit.envs.spaces.actions import Choices
from rlkit.envs.spaces.nested import at, leaf_name
from rlkit.envs.spaces.written import write_space
from rlkit.errors import ConfigError
from rlkit.logs.from_minari import find_dataset
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs
from rlkit.logs.names import are_numbered
from rlkit.messages import counted, listed
from rlkit.planning.logs import (
    COLUMN_ORDER,
    FINGERPRINT,
    LOCATION,
    READING,
    LogsPlan,
    is_of_first_reader,
    logs_path,
)

_MOST_FEATURES, _MOST_LISTED, _PIECES = 2000, 12, 100


def with_logs_noted(config: Config, logs: Logs) -> Config:
    """Record in the config where the logs are, their fingerprint, and what their columns gave."""
    path, is_earlier = logs_path(config), config.resume and is_of_first_reader(config)
    if config.resume and config.chosen.get(FINGERPRINT, logs.fingerprint) != logs.fingerprint:
        misread = ", or an earlier release misread it" if is_earlier else ""
        raise ConfigError(
            f"data.path={path} has changed since the run began{misread}, so other episodes would "
            f"be held out. Restore it, or start a new run with init_from={config.resume}."
        )
    # An env would take that space for a part of its own, and 0, 10 and 20 for 0, 1 and 2.
    has_numbers = any(
        name.partition(".")[0] == "action" and not isinstance(labels[0], str)
        for name, labels in logs.env.options.labels.items()
    )
    is_derived = config.env.id == NO_ENV and not config.env.action_space
    if is_derived and not has_numbers and not find_dataset(path):
        config = with_settled(config, {"env.action_space": write_space(logs.env.action_space)})
    notes: dict[str, Any] = {FINGERPRINT: logs.fingerprint} | ({} if is_earlier else {READING: 2})
    if Path(path).exists():
        notes[LOCATION] = {str(config.data.path): str(Path(path).absolute())}
    # Another file that is read for this policy may have the same columns in another order.
    columns = {"obs": [] if are_numbered(logs.obs_columns) else logs.obs_columns}
    columns["action"] = logs.action_columns
    notes[COLUMN_ORDER] = {role: own for role, own in columns.items() if own}
    return replace(config, chosen=config.chosen | notes)


def held_out_by(config: Config, logs: Logs) -> np.ndarray:
    """Return a mask of the episodes that a run does not train on. With an env it needs none."""
    return logs.held_out(config.data.holdout if config.data.is_only_source else 0)


def why_no_estimate(logs: Logs, episodes: int) -> str | None:
    """Return what keeps so many of these logs' episodes from giving an estimate."""
    if logs.env.observations.features > _MOST_FEATURES:
        return f"the observations have more than {_MOST_FEATURES:,} features"
    if episodes < FEWEST_HELD_OUT:
        steps = len(logs.reward) // _PIECES
        cut = f", or cut the episodes into pieces, as with env.horizon={steps}" if steps > 1 else ""
        return f"it needs {FEWEST_HELD_OUT} held-out episodes. Raise data.holdout{cut}"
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
        cuts=tuple(logs.cuts),
        filled=tuple(logs.filled),
    )


def _observed(logs: Logs) -> str:
    """Count the features, and name their columns in order, with any categories."""
    space, labels = logs.env.observation_space, logs.env.options.labels
    names = list(space.spaces) if isinstance(space, spaces.Dict) else logs.obs_columns
    parts = [
        f"{name} ({listed(own, _MOST_LISTED)})" if (own := labels.get(f"obs.{name}")) else str(name)
        for name in names
    ]
    count = counted(logs.env.observations.features, "feature")
    return textwrap.shorten(f"{count}: {', '.join(parts)}", 200) if parts else count


def _action_ranges(logs: Logs) -> Iterator[str]:
    codec, taken = logs.env.actions, logs.action[logs.has_action]
    extremes = codec.decode(np.stack([taken.min(0), taken.max(0)]))
    for path, part in codec.leaves:
        name = leaf_name("action", path)
        if labels := logs.env.options.labels.get(name):
            name = name if path or not logs.action_columns else logs.action_columns[0]
            yield f"{name} is one of {listed(labels, _MOST_LISTED)}"
            continue
        ranges = np.reshape(at(extremes, path), (2, -1)).T
        names = [f"{name}[{index}]" for index in range(len(ranges))] if len(ranges) > 1 else [name]
        if not path and len(logs.action_columns) == len(ranges):
            names = logs.action_columns
        kind = "choices" if isinstance(part, Choices) else "from"
        for column, (low, high) in zip(names, ranges, strict=True):
            yield f"{column} {kind} {low:.4g} to {high:.4g}"
