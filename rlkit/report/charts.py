"""What the report's figures show."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from rlkit.report.aggregates import Aggregates
from rlkit.report.comparison import Comparison
from rlkit.report.figures import Chart, Panel, shortened
from rlkit.report.runs import SECONDS
from rlkit.report.statistics import Estimate, interquartile_mean
from rlkit.tracking.objective import STEPS

BLUE, GREY, ORANGE = "#1f77b4", "#999999", "#ff7f0e"
_CURVE_POINTS, _ROW_HEIGHT = 150, 0.45
_AXES = {STEPS: ("steps", "steps"), SECONDS: ("seconds", "seconds of training")}
ticks = partial(MaxNLocator, 5, steps=[1, 2, 5, 10], min_n_ticks=1)


def colours_of(labels: Sequence[str]) -> dict[str, str]:
    return dict(zip(labels, map(str, TABLEAU_COLORS.values()), strict=False))


def learning_curves(runs: Comparison, shown: Sequence[str], metric: str, against: str) -> Chart:
    colours = colours_of(shown)
    panels = {env: _curves_on(runs, env, colours, metric, against) for env in runs.cells}
    others = {"other settings": GREY} if len(shown) < len(runs.settings) else {}
    return Chart(f"curves_{_AXES[against][0]}", panels, colours | others)


def _curves_on(
    runs: Comparison, env: str, colours: dict[str, str], metric: str, against: str
) -> Panel:
    curves = {
        setting: {run: curve for run in of if len((curve := run.series(metric, against))[0])}
        for setting, of in runs.cells[env].items()
    }
    bands = {
        setting: _band(counted)
        for setting in colours
        if (counted := [curve for run, curve in curves.get(setting, {}).items() if run.counts])
    }

    def draw(axes: Axes) -> None:
        for setting, by_run in curves.items():
            colour = colours.get(setting, GREY)
            for run, (x, y) in by_run.items():
                every = max(1, len(x) // (2 * _CURVE_POINTS))
                style = "-" if run.counts else ":"
                axes.plot(x[::every], y[::every], style, color=colour, linewidth=0.6, alpha=0.35)
                if not run.counts:
                    axes.plot(x[-1], y[-1], "x", color=colour, markersize=4)
        for setting, (grid, band) in bands.items():
            _draw_band(axes, grid, band, colours[setting])
        axes.set(title=shortened(env, 40), xlabel=_AXES[against][1], ylabel=shortened(metric, 36))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if against == STEPS:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return draw


def _band(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Estimate]:
    # Only where every seed has data, or the aggregate would change its members on the way.
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(first, last, _CURVE_POINTS if first < last else int(first == last))
    if not len(grid):
        return grid, Estimate(grid, grid, grid)
    return grid, interquartile_mean([np.interp(grid, *curve) for curve in curves])


def _draw_band(axes: Axes, x: np.ndarray, band: Estimate, colour: str) -> None:
    axes.plot(x, band.middle, color=colour, linewidth=1.8, marker=("o" if len(x) == 1 else ""))
    axes.fill_between(x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)


def over_envs(aggregates: Aggregates) -> Chart:
    colours = colours_of(aggregates.settings)
    known = [
        (f"over {theirs}", estimate, colours[ours])
        for (ours, theirs), estimate in aggregates.improvements.items()
        if not np.isnan(estimate.middle)
    ]

    def profiles(axes: Axes) -> None:
        for setting, band in aggregates.profiles.items():
            _draw_band(axes, aggregates.thresholds, band, colours[setting])
        axes.set(title="Performance profiles", xlabel="normalised score")
        axes.set(ylabel="share of runs above it", ylim=(-0.02, 1.02))

    def improvements(axes: Axes) -> None:
        axes.axvline(0.5, color=GREY, linewidth=0.8, linestyle=":")
        intervals("Probability of improvement", "of the setting with that colour", known, axes)
        axes.set_xlim(-0.02, 1.02)

    rows = [(setting, estimate, colours[setting]) for setting, estimate in aggregates.iqm.items()]
    panels: dict[str, Panel] = {}
    if aggregates.has_a_scale:
        means = partial(intervals, "Interquartile mean", "normalised score", rows)
        panels = {"Interquartile means": means, "Performance profiles": profiles}
    if known:
        panels["Probabilities of improvement"] = improvements
    return Chart("over_envs", panels, colours, height_for(max(len(rows), len(known))))


def intervals(title: str, unit: str, rows: Sequence[tuple[str, Any, str]], axes: Axes) -> None:
    """Each row has a label, a value with its two bounds, and a colour."""
    for place, (_, (middle, low, high), colour) in enumerate(rows):
        axes.plot(
            [low, high], [place] * 2, color=colour, linewidth=8, alpha=0.5, solid_capstyle="butt"
        )
        axes.plot(middle, place, "|", color=colour, markersize=12, markeredgewidth=2.5)
    _label_rows(axes, [label for label, *_ in rows])
    axes.set(title=title, xlabel=unit)


def bars(title: str, unit: str, shares: Sequence[tuple[str, float]], axes: Axes) -> None:
    axes.barh(range(len(shares)), [share for _, share in shares], 0.25, color=BLUE)
    _label_rows(axes, [name for name, _ in shares])
    axes.set(title=title, xlabel=unit, xlim=(0, None if any(x for _, x in shares) else 1))
    axes.xaxis.set_major_locator(ticks())
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def time_split(runs: Comparison, shown: Sequence[str]) -> Chart:
    def draw(env: str, seconds: Mapping[str, list[dict[str, float]]], axes: Axes) -> None:
        left = np.zeros(len(seconds))
        for part, colour in colours.items():
            means = [np.mean([run[part] for run in group]) for group in seconds.values()]
            axes.barh(range(len(seconds)), means, 0.3, left=left, color=colour)
            left += means
        _label_rows(axes, list(seconds))
        axes.set(title=shortened(env, 40), xlabel="seconds, mean per run")

    colours = dict(
        zip(runs.runs[0].seconds(), ("#9ecae1", "#08519c", "#fdae6b", GREY), strict=True)
    )
    panels: dict[str, Panel] = {}
    for env, cells in runs.cells.items():
        seconds = {s: [run.seconds() for run in cells.get(s, []) if run.counts] for s in shown}
        if seconds := {setting: group for setting, group in seconds.items() if group}:
            panels[env] = partial(draw, env, seconds)
    return Chart("time", panels, colours, height_for(len(shown), least=0))


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Above the bars, since beside them a long label would leave no room."""
    for place, label in enumerate(labels):
        position = {"xy": (0, place), "xycoords": ("axes fraction", "data"), "xytext": (2, 8)}
        axes.annotate(shortened(label), textcoords="offset points", fontsize=8, **position)  # type: ignore[arg-type]
    axes.set(yticks=[], ylim=(len(labels) - 0.5, -0.7))
    axes.spines["left"].set_visible(False)


def height_for(rows: int, least: float = Chart.height) -> float:
    return max(least, 0.9 + _ROW_HEIGHT * rows)
