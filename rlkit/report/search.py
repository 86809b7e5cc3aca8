"""A search, as its report shows it."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rlkit.report.charts import BLUE, GREY, ORANGE, bars, height_for
from rlkit.report.figures import Chart, Panel
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.study import STUDY, best_trial, load_optuna, open_storage, rerun_on_fresh_seeds

_COLOURS = {"completed": BLUE, "pruned, at its last value": GREY, "best so far": ORANGE}
_FEWEST_FOR_IMPORTANCE = 10


class Search:
    """The trials of an Optuna study."""

    def __init__(self, sweep: RunDir) -> None:
        study = load_optuna().load_study(study_name=STUDY, storage=open_storage(sweep))
        self.minimises: bool = study.direction.name == "MINIMIZE"
        self._trials = study.trials
        self._completed, self._pruned = (
            [t for t in self._trials if t.state.name == state and t.value is not None]
            for state in ("COMPLETE", "PRUNED")
        )
        best = self._best = best_trial(study, sweep).number if self._completed else None
        self.command = None if best is None else rerun_on_fresh_seeds(sweep, best)
        self.importance = self._importance()

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each trial, best first."""
        ranked = self._worst_first()[::-1]
        keys = dict.fromkeys(key for trial in self._trials for key in trial.params)
        return [
            {"trial": trial.number, "state": trial.state.name.lower()}
            | {"value": "-" if trial.value is None else trial.value}
            | {key: trial.params.get(key, "-") for key in keys}
            for trial in [*ranked, *(trial for trial in self._trials if trial not in ranked)]
        ]

    def chart(self) -> Chart:
        panels: dict[str, Panel] = {"The search's history": self._draw_history}
        if shares := list(self.importance.items()):
            unit = "share in what sets the best trials apart"
            panels["The importance of each parameter"] = partial(bars, "Importance", unit, shares)
        return Chart("search", panels, _COLOURS, height_for(len(shares)))

    def _worst_first(self) -> list[Any]:
        """Order the trials from the worst.

        A pruned trial ranks below every one that got further.
        """
        sign = -1 if self.minimises else 1
        return [
            *sorted(self._pruned, key=lambda t: (t.last_step, sign * t.value)),
            *sorted(self._completed, key=lambda t: (sign * t.value, t.number == self._best)),
        ]

    def _importance(self) -> dict[str, float]:
        """Rate the parameters by PED-ANOVA, which can use pruned trials' ranks."""
        optuna, ranked = load_optuna(), self._worst_first()
        if len(ranked) < _FEWEST_FOR_IMPORTANCE:
            return {}
        shared = [key for key in ranked[0].params if all(key in t.params for t in ranked)]
        if len(shared) < 2:  # one alone has all of it, even if it does nothing
            return {}
        space = {key: _widest([trial.distributions[key] for trial in ranked]) for key in shared}
        study = optuna.create_study(direction="maximize")
        for rank, trial in enumerate(ranked):
            params = {key: trial.params[key] for key in shared}
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=rank))
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _draw_history(self, axes: Axes) -> None:
        completed, pruned, record = _COLOURS.values()
        stopped = [t.number for t in self._pruned], [t.value for t in self._pruned]
        axes.plot(*stopped, "x", color=pruned, markersize=4)
        numbers, values = [t.number for t in self._completed], [t.value for t in self._completed]
        axes.plot(numbers, values, "o", color=completed, markersize=4)
        so_far = (np.minimum if self.minimises else np.maximum).accumulate(values)
        axes.step(numbers, so_far, where="post", color=record, zorder=1)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set(title="History", xlabel="trial", ylabel="objective")


def _widest(distributions: list[Any]) -> Any:
    """Return the widest interval of each parameter, since a continued search may have moved one."""
    if hasattr(first := distributions[0], "choices"):
        return first
    low, high = min(d.low for d in distributions), max(d.high for d in distributions)
    return type(first)(low, high, log=first.log)
