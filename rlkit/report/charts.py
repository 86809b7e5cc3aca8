"""The report's charts, as SVG."""

import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlkit.report.runs import RunData
from rlkit.report.statistics import interquartile_mean

Groups = dict[str, list[RunData]]

_CURVE_POINTS = 150
# Labels are users' text, in which a dollar sign is not mathematics.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def _axes(height: float) -> Axes:
    return Figure(figsize=(9, height), layout="constrained").subplots()


def _svg(axes: Axes) -> bytes:
    buffer, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def _short(label: str) -> str:
    return label if len(label) <= 60 else f"{label[:28]} ... {label[-28:]}"


@matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
def learning_curves(groups: Groups, metric: str) -> bytes:
    axes = _axes(4.5 + 0.2 * len(groups))
    for index, (label, runs) in enumerate(groups.items()):
        colour = f"C{index}"
        curves = [curve for run in runs if len((curve := run.series(metric))[0])]
        if not curves:
            continue
        for steps, values in curves:
            every = max(1, len(steps) // (4 * _CURVE_POINTS))
            axes.plot(steps[::every], values[::every], color=colour, linewidth=0.5, alpha=0.4)
        # Only where every seed has data, or the aggregate would change its members on the way.
        first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
        grid = np.linspace(first, last, _CURVE_POINTS if first <= last else 0)
        middle, low, high = interquartile_mean([np.interp(grid, *curve) for curve in curves])
        marker = "o" if first == last else ""
        axes.plot(grid, middle, color=colour, linewidth=2, marker=marker, label=_short(label))
        axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.set(xlabel="env steps", ylabel=metric)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if axes.lines:
        axes.figure.legend(loc="outside lower center", frameon=False)
    return _svg(axes)


@matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
def time_split(groups: Groups) -> bytes:
    axes, rows = _axes(1.4 + 0.35 * len(groups)), range(len(groups))
    seconds = [[run.seconds() for run in runs] for runs in groups.values()]
    left = np.zeros(len(groups))
    for part in seconds[0][0]:
        means = np.array([np.mean([run[part] for run in group]) for group in seconds])
        if means.any():
            axes.barh(rows, means, left=left, label=part)
        left += means
    axes.set_yticks(rows, map(_short, groups))
    axes.invert_yaxis()
    axes.set_xlabel("seconds of training, mean per run")
    axes.figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return _svg(axes)
