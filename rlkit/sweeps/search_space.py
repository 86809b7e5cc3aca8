"""Hydra's sweep syntax as Optuna's distributions."""

import math
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rlkit.errors import ConfigError
from rlkit.tracking.study import load_optuna


def distribution_of(override: Override, trials: Sequence[Any]) -> Any:
    """Return Optuna's distribution for a swept value.

    A study whose `trials` took a range as unordered choices goes on doing so.
    """
    kinds, sweep, key = load_optuna().distributions, override.value(), override.get_key_element()
    were_choices = any(hasattr(trial.distributions.get(key), "choices") for trial in trials)
    low: Any
    high: Any
    try:
        if isinstance(sweep, IntervalSweep):
            low, high, spacing = sweep.start, sweep.end, {}
        elif isinstance(sweep, RangeSweep) and not were_choices:
            low, high = _ends(sweep)
            spacing = {"step": abs(sweep.step)}
        else:
            return kinds.CategoricalDistribution(list(override.sweep_string_iterator()))
        is_whole = all(isinstance(number, int) for number in (low, high, *spacing.values()))
        kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
        return kind(low, high, log="log" in sweep.tags, **spacing)
    except ValueError as error:
        raise ConfigError(f"{override.input_line}: {error}") from None


def _ends(sweep: Any) -> list[float]:
    # Rounded, since in floats three steps of 0.1 are not quite 0.3.
    count = math.ceil(round((sweep.stop - sweep.start) / sweep.step, 9)) if sweep.step else 0
    if count < 1:
        raise ValueError("the range is empty.")
    return sorted([sweep.start, round(sweep.start + (count - 1) * sweep.step, 12)])
