"""The best value so far of `checkpoints.best_by`, and how long it has stood."""

import math
from collections.abc import Mapping
from typing import Any

from rlkit.config.schema import CheckpointConfig
from rlkit.plugins.metrics import is_distrusted
from rlkit.tracking.objective import LENGTH, RETURN, outlasts

_MUCH_LONGER = 1.25


class Best:
    """Tracks the best value of a metric, for `best.pt` and `stop.patience`."""

    def __init__(self, config: CheckpointConfig) -> None:
        self._metric = config.best_by
        self._mode = "max" if config.best_by == "iteration" else config.best_mode
        self._sign = 1 if self._mode == "max" else -1
        self._value = -self._sign * math.inf
        self.stale = 0
        """Values in a row that have not beaten it."""
        self._seen_in = self.set_in = 0
        """Iterations: the latest that had the metric, and the one that had the best."""
        self._lengths = dict.fromkeys(("best", "before", "ever"), 0.0)
        """Mean episode lengths: that of the best, and the longest by then and by now."""
        self._lapses = 0

    def observe(self, metrics: Mapping[str, float]) -> None:
        """Note an iteration's value. It counts once, however often it is passed in."""
        if self._metric in metrics and metrics["iteration"] != self._seen_in:
            self._seen_in, self.stale = int(metrics["iteration"]), self.stale + 1
            is_better = self._sign * metrics[self._metric] > self._sign * self._value
            length = metrics.get(LENGTH, 0.0)
            self._lengths["ever"] = max(self._lengths["ever"], length)
            self._lapses += (has_lapsed := self._has_lapsed(metrics))
            if has_lapsed or (is_better and not is_distrusted(self._metric, metrics)):
                self._lengths |= {"best": length, "before": self._lengths["ever"]}
                self._value, self.set_in, self.stale = metrics[self._metric], self._seen_in, 0

    def _has_lapsed(self, metrics: Mapping[str, float]) -> bool:
        """Return whether the best return was only that of a policy which failed sooner."""
        if (self._metric, self._mode) != (RETURN, "max") or LENGTH not in metrics:
            return False
        now, then = (metrics[RETURN], metrics[LENGTH]), (self._value, self._lengths["best"])
        return now[0] <= then[0] and outlasts(now, then, _MUCH_LONGER * self._lengths["before"])

    def state_dict(self) -> dict[str, Any]:
        about = {"by": self._metric, "mode": self._mode, "stale": self.stale}
        about |= {"lengths": dict(self._lengths), "lapses": self._lapses}
        return {"best_return": self._value, "best": about}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the best value, unless it was by another metric.

        If there are two, keep the better.
        """
        about = state["best"]
        is_alike = (about["by"], about["mode"]) == (self._metric, self._mode)
        ours, theirs = self._sign * self._value, self._sign * state["best_return"]
        if is_alike and (about["lapses"], theirs) > (self._lapses, ours):
            self._lengths, self._lapses = dict(about["lengths"]), about["lapses"]
            self._value, self.stale = state["best_return"], about["stale"]
