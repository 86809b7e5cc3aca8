"""A batch drawn as env copies by time."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_EPISODE_COLOURS = "#9ecae1", "#deebf7"
_MARKS = {
    "terminated": ("o", "#222222", "terminated"),
    "truncated": ("X", "#d95f02", "truncated"),
    "cut": ("|", "#1b7837", "fragment cut"),
}


def draw_layout(layout: dict[str, Any], path: Path) -> None:
    lanes, chunk = layout["lanes"], layout["sequence_length"]
    figure = Figure(figsize=(10, height := 1.8 + 0.25 * len(lanes)))
    # With fixed margins, since finding them would draw it twice, for every job of a sweep.
    axes = figure.add_axes((0.06, 0.85 / height, 0.925, 1 - 1.2 / height))
    for index, lane in enumerate(lanes):
        edges = sorted({0, lane["steps"], *lane["terminated"], *lane["truncated"]})
        episodes = [(start, end - start) for start, end in pairwise(edges)]
        axes.broken_barh(episodes, (index - 0.35, 0.7), facecolors=_EPISODE_COLOURS)
    for kind, (marker, colour, label) in _MARKS.items():
        points = [(step, index) for index, lane in enumerate(lanes) for step in lane[kind]]
        if points:
            steps, rows = zip(*points, strict=True)
            size = 220 if kind == "cut" else 22
            axes.scatter(steps, rows, s=size, marker=marker, color=colour, label=label, zorder=3)
    widest = max(lane["steps"] for lane in lanes)
    if chunk:
        starts = range(0, widest + chunk, chunk)
        axes.vlines(starts, -0.5, len(lanes) - 0.5, "#777777", ":", label=f"chunks of {chunk}")
    title = f"First batch: {layout['rows']} rows from {layout['env_copies']} env copies"
    if len(lanes) < layout["env_copies"] or widest < layout["longest"]:
        title += f" (showing {len(lanes)} copies and {widest} steps)"
    axes.set(title=title, xlabel="step (each band is an episode)", ylabel="env copy")
    axes.set_yticks(range(len(lanes)))
    axes.set_ylim(len(lanes) - 0.5, -0.5)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
