"""Metrics that come from plugins, made safe to log."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rlkit.errors import TrainingError
from rlkit.plugins.callbacks import Callback, implementing

# MLflow refuses a whole batch of metrics over one name that it does not like.
_NAME = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*")
_LONGEST_NAME = 250

NOT_FINITE = "not_finite/"
"""Before a metric's name, it marks a row in which that was NaN or infinite, which JSON lacks."""

EPISODE_WINDOW = 100
"""How many of the latest episodes a metric is averaged over."""

_OF_THE_POLICY = re.compile("estimate/(return|gain|weighted|doubly_robust)")


def is_distrusted(metric: str, row: Mapping[str, float]) -> bool:
    """Return whether it is an estimate that the run itself distrusts, which may rank nothing."""
    return row.get("estimate/is_trusted") == 0 and bool(_OF_THE_POLICY.match(metric))


def checked_metrics(metrics: Any, who: str, prefix: str = "") -> dict[str, float]:
    """Return plain numbers under legal names. None is left out, and NaN or infinity is marked."""
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping):
        raise TrainingError(f"{who} returned a {type(metrics).__name__}, not a dict of metrics.")
    checked = {}
    for name, value in metrics.items():
        name = f"{prefix}{name}"
        if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
            raise TrainingError(
                f"{who} returned the metric '{name}'. Name it with up to {_LONGEST_NAME} letters, "
                "digits, spaces and _ - . /"
            )
        try:
            plain = value.item() if hasattr(value, "item") else value  # a tensor or an array
            number = plain if type(plain) is int else float(math.nan if plain is None else plain)
        except (TypeError, ValueError, RuntimeError):
            raise TrainingError(f"{who} returned {value!r} for '{name}', not a number.") from None
        if math.isfinite(number):
            checked[name] = number
        elif plain is not None:
            checked[NOT_FINITE + name] = 1
    return checked


def returned_or_written(hook: Callable[[dict[str, Any]], Any], metrics: Mapping[str, Any]) -> Any:
    """Show a hook a copy of the metrics. Return those that it returns, or writes into the copy."""
    returned = hook(shown := dict(metrics))
    written = {n: x for n, x in shown.items() if n not in metrics or x is not metrics[n]}
    if returned is None or returned is shown:
        return written
    return written | dict(returned) if isinstance(returned, Mapping) else returned


class CallbackMetrics:
    """Checks and collects the metrics that callbacks log."""

    def __init__(self, callbacks: Sequence[Callback], run: object) -> None:
        self._run = run
        self._episode_listeners = implementing(callbacks, "on_episode_end")
        self._iteration_listeners = implementing(callbacks, "on_iteration_end")
        self._evaluation_listeners = implementing(callbacks, "on_evaluation_end")
        self._result_listeners = implementing(callbacks, "on_result")
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=EPISODE_WINDOW))
        self.on_episode_end = self._episode_ended if self._episode_listeners else None

    def _episode_ended(self, episode: object) -> None:
        for callback in self._episode_listeners:
            returned = callback.call("on_episode_end", episode=episode, run=self._run)
            checked = checked_metrics(returned, callback.who, f"{callback.label}/")
            for name, value in checked.items():
                is_finite = not name.startswith(NOT_FINITE)
                self._recent[name.removeprefix(NOT_FINITE)].append(value if is_finite else math.nan)

    def add_to(self, metrics: dict[str, float], prefix: str) -> None:
        for name, values in self._recent.items():
            finite = list(filter(math.isfinite, values))
            metrics |= {prefix + name: fmean(finite)} if finite else {NOT_FINITE + prefix + name: 1}
        for callback in self._iteration_listeners:
            own = self._metrics_from(callback, "on_iteration_end", metrics)
            metrics |= checked_metrics(own, callback.who, f"{prefix}{callback.label}/")

    def add_to_evaluation(self, metrics: dict[str, float], episodes: object, prefix: str) -> None:
        for callback in self._evaluation_listeners:
            own = self._metrics_from(callback, "on_evaluation_end", metrics, episodes=episodes)
            metrics |= checked_metrics(own, callback.who, f"{prefix}evaluation/{callback.label}/")

    def show_result(self, metrics: dict[str, float]) -> None:
        for callback in self._result_listeners:
            own = self._metrics_from(callback, "on_result", metrics)
            if own and isinstance(own, Mapping):
                raise TrainingError(
                    f"{callback.who} gives the metric '{next(iter(own))}' in on_result, when the "
                    "metrics are final. To log it, return it from on_iteration_end. To send it "
                    "elsewhere, put it in a copy of the dict."
                )

    def _metrics_from(
        self, callback: Callback, hook: str, metrics: dict[str, float], **more: Any
    ) -> Any:
        return returned_or_written(
            lambda shown: callback.call(hook, metrics=shown, run=self._run, **more), metrics
        )
