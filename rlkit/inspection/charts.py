"""What an inspection's figures show."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import PercentFormatter

from rlkit.envs.spaces.labels import Label
from rlkit.estimation.intervals import Interval
from rlkit.inspection.actions import Output
from rlkit.inspection.fragility import Effect
from rlkit.inspection.games import Episode
from rlkit.inspection.responses import Curve, first_spatial_axis
from rlkit.report.charts import BLUE, GREY, colours_of, intervals, ticks
from rlkit.report.figures import Chart, Panel, shortened

RED = "#c0392b"
EPISODE_COLOURS = {"best": BLUE, "median": "#e69f00", "worst": RED}
LOW_PANEL = 2.0

_TITLE, _MOST_TICKS, _MOST_SERIES, _MOST_POINTS = 40, 8, 6, 1000


Line = tuple[np.ndarray, np.ndarray, str]
"""Its steps, its values and its colour."""


def over_time(title: str, lines: Sequence[Line], labels: Sequence[Label] | None = None) -> Panel:
    """`labels` is None for a quantity. For a choice it has any names of the options."""

    def draw(axes: Axes) -> None:
        for number, (x, y, colour) in enumerate(lines):
            if labels is None:
                axes.plot(*_thinned(x, y), color=colour, linewidth=1, marker="." * (len(x) < 20))
            else:  # a little apart, or the last would hide the others
                apart = 0.15 * (number - (len(lines) - 1) / 2)
                every = slice(None, None, -(-len(x) // _MOST_POINTS) or 1)
                width = float(np.clip(100 / (len(x) + 1), 0.25, 3))
                axes.plot(x[every], y[every] - apart, "|", color=colour, ms=4, mew=width)
        if labels is not None:
            taken = np.concatenate([y for _, y, _ in lines])
            _name_options(axes.yaxis, taken, labels)
            if len(taken):
                axes.set_ylim(taken.min() - 0.5, taken.max() + 0.5)
        axes.set(title=shortened(title, _TITLE), xlabel="step")
        axes.xaxis.set_major_locator(ticks(integer=True))

    return draw


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the lowest and the highest point of each stretch, so that no spike is lost."""
    if len(x) <= _MOST_POINTS:
        return x, y
    stretches = np.array_split(np.arange(len(x)), _MOST_POINTS // 2)
    kept = np.unique([(own[y[own].argmin()], own[y[own].argmax()]) for own in stretches])
    return x[kept], y[kept]


def _name_options(axis: Axis, values: np.ndarray, labels: Sequence[Label]) -> None:
    if len(options := np.unique(values).astype(int)) <= _MOST_TICKS:
        axis.set_ticks(options, [shortened(str(labels[x] if labels else x), 14) for x in options])


def endings(episodes: Sequence[Episode]) -> Chart:
    shown = episodes[:: -(-len(episodes) // _MOST_POINTS)]
    kinds = sorted({str(episode.ending) for episode in episodes})
    colours = colours_of(kinds)

    def against_length(axes: Axes) -> None:
        for kind, colour in colours.items():
            own = [episode for episode in shown if episode.ending == kind]
            lengths, totals = [len(x.rewards) for x in own], [x.total for x in own]
            axes.plot(lengths, totals, "o", color=colour, alpha=0.6, markersize=4)
        axes.set(title="Return and length", xlabel="steps", ylabel="return")
        axes.xaxis.set_major_locator(ticks(integer=True))

    def returns(axes: Axes) -> None:
        totals = [[x.total for x in episodes if x.ending == kind] for kind in colours]
        axes.hist(totals, 15, stacked=True, color=list(colours.values()), rwidth=0.9)
        axes.set(title="Returns", xlabel="return", ylabel="episodes")
        axes.xaxis.set_major_locator(ticks())
        axes.yaxis.set_major_locator(ticks(integer=True))

    panels: dict[str, Panel] = {"Returns": returns}
    if len({len(episode.rewards) for episode in episodes}) > 1:
        panels["Return and length"] = against_length
    return Chart("endings", panels, colours, LOW_PANEL + 0.3)


def effects(title: str, rows: Sequence[Effect], axes: Axes) -> None:
    def colour(change: Interval) -> str:
        return RED if change.high < 0 else BLUE if change.low > 0 else GREY

    axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    drawn = [(disturbance.label, change, colour(change)) for disturbance, change in rows]
    intervals(title, "change in the mean return", drawn, axes)
    axes.xaxis.set_major_locator(ticks())


def response_curves(curves: Sequence[Curve], outputs: Sequence[Output]) -> list[Chart]:
    """Return a chart of the action's numbers, and one of its choices, as far as it has them."""
    numbers, choices = {}, {}
    for column, output in enumerate(outputs):
        taken = [curve.actions[..., column] for curve in curves]
        if output.span is not None:
            numbers[output.name] = [x.mean(1) for x in taken], output.span
            continue
        for option in np.unique(np.concatenate(taken)):
            name = f"{output.name} = {output.option(option)}"
            choices[name] = [(x == option).mean(1) for x in taken], 1.0

    def chart(series: Mapping[str, tuple[list[np.ndarray], float]], unit: str) -> Chart:
        moves = {name: sum(map(np.ptp, means)) / span for name, (means, span) in series.items()}
        most = sorted(series, key=lambda name: -moves[name])[:_MOST_SERIES]
        colours = colours_of([name for name in series if name in most])
        everything = np.concatenate([x for name in colours for x in series[name][0]])
        low, high = (0, 1) if series is choices else (everything.min(), everything.max())
        margin = 0.05 * (high - low) or 0.5

        def draw(number: int, axes: Axes) -> None:
            one, values, _ = curves[number]
            style = "-" if one.leaf.is_sensor and len(values) > 2 else "o:"
            for name, colour in colours.items():
                axes.plot(values, series[name][0][number], style, color=colour, markersize=4)
            axes.xaxis.set_major_locator(ticks(integer=not one.leaf.is_sensor))
            if one.labels:
                _name_options(axes.xaxis, values, one.labels)
            axes.set(xlabel=shortened(one.name, _TITLE), ylabel=unit)
            axes.set_ylim(low - margin, high + margin)
            if series is choices:
                axes.yaxis.set_major_formatter(PercentFormatter(1))

        panels: dict[str, Panel] = {
            f"The action against {curve.input.name}": partial(draw, number)
            for number, curve in enumerate(curves)
        }
        return Chart("responses", panels, colours, LOW_PANEL)

    kinds = (numbers, "mean action"), (choices, "share of steps")
    return [chart(series, unit) for series, unit in kinds if series]


def picture(title: str, image: np.ndarray, axes: Axes) -> None:
    first = first_spatial_axis(image.shape)
    pixels = np.moveaxis(image, (first, first + 1), (0, 1))
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    is_in_colour = pixels.shape[2] == 3 and pixels.dtype == np.uint8 and pixels.max() > 31
    axes.imshow(pixels if is_in_colour else pixels.mean(2), cmap="gray", interpolation="none")
    axes.set_title(shortened(title, _TITLE))
    axes.set_axis_off()


def heat_map(title: str, shares: np.ndarray, aspect: float, axes: Axes) -> None:
    options = {"vmin": 0, "vmax": shares.max() or 1, "extent": (0, 1, 0, aspect)}
    image = axes.imshow(shares, cmap="Reds", interpolation="none", **options)  # type: ignore[arg-type]
    axes.figure.colorbar(image, ax=axes, format=PercentFormatter(1))
    axes.set(title=shortened(title, _TITLE), xticks=[], yticks=[])
    axes.spines[:].set_visible(True)


def against_logs(output: Output, logged: np.ndarray, chosen: np.ndarray) -> Panel:
    def numbers(axes: Axes) -> None:
        some = np.random.default_rng(0).permutation(len(logged))[:_MOST_POINTS]
        axes.plot(logged[some], chosen[some], ".", color=BLUE, alpha=0.3, markersize=4)
        axes.plot(*[[logged.min(), logged.max()]] * 2, ":", color="black", linewidth=0.8)
        axes.set(title=shortened(output.name, _TITLE), xlabel="logged", ylabel="the policy's")

    def choices(axes: Axes) -> None:
        options, counts = np.unique([*logged, *chosen], return_counts=True)
        options = np.sort(options[np.argsort(-counts, kind="stable")[:_MOST_TICKS]])
        for shift, taken, colour in ((-0.2, logged, GREY), (0.2, chosen, BLUE)):
            shares = [(taken == option).mean() for option in options]
            axes.barh(np.arange(len(options)) + shift, shares, 0.4, color=colour)
        axes.set_yticks(range(len(options)), [shortened(output.option(x), 14) for x in options])
        axes.set(title=shortened(output.name, _TITLE), xlabel="share of steps")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.invert_yaxis()

    return choices if output.span is None else numbers
