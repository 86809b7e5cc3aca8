"""A figure of several panels, drawn whole for a paper and panel by panel for the page."""

import io
import logging
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from rlkit.messages import log_once

_WIDTH, _MOST_COLUMNS, _LEGEND_LINE = 3.7, 3, 0.2
_OF_A_NUMBER = "0123456789.,e-"
_STYLE: Any = {
    "text.parse_math": False,  # labels are users' text, in which a dollar sign is just that
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,  # or 39.23 is shown as 0.03, with +3.92e1 in a corner
    "font.size": 9,
    "axes.titlesize": 10,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "rlkit",  # the same runs give the same file
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

# Hydra prints every library's INFO lines, and embedding a font in a PDF logs a hundred.
logging.getLogger("fontTools").setLevel(logging.WARNING)


Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class Chart:
    """One figure of a report."""

    name: str
    """Of its files."""
    panels: dict[str, Panel]
    """By description."""
    legend: dict[str, str] = field(default_factory=dict)
    """Colours, by label."""
    height: float = 2.7

    @matplotlib.rc_context(_STYLE)
    def panels_as_svg(self) -> dict[str, bytes]:
        images = {}
        for description, draw in self.panels.items():
            figure = Figure(figsize=(_WIDTH, self.height), layout="constrained")
            _drawn(draw, figure.subplots())
            images[description] = _saved(figure, "svg")
        return images

    @matplotlib.rc_context(_STYLE)
    def files(self) -> dict[str, bytes]:
        columns = min(len(self.panels), _MOST_COLUMNS)
        rows = -(-len(self.panels) // columns)
        labels = [shortened(label, 50 * columns) for label in self.legend]
        across = max(1, 50 * columns // (8 + max(map(len, labels), default=0)))
        height = rows * self.height + _LEGEND_LINE * -(-len(labels) // across)
        figure = Figure(figsize=(columns * _WIDTH, height), layout="constrained")
        for place, draw in enumerate(self.panels.values(), 1):
            _drawn(draw, figure.add_subplot(rows, columns, place))
        if labels:
            lines = [Line2D([], [], color=colour, linewidth=3) for colour in self.legend.values()]
            figure.legend(lines, labels, loc="outside lower center", ncols=across, frameon=False)
        return {f"{self.name}.{kind}": _saved(figure, kind) for kind in _UNDATED}


def shortened(label: str, most: int = 50) -> str:
    """Fit a label to a chart. Its keys are cut first, and no number is ever cut."""
    if len(label) > most:
        label = re.sub(r"(?<!\S)[\w.]+\.(?=\w+=)(?!name=)", "", label)
    for letters in range(20, 3, -1):
        if len(label) > most:
            label = re.sub(rf"(?<!\S)(\w{{{letters}}})[\w…]{{2,}}=", r"\1…=", label)
    if len(label) <= most:
        return label
    half = most // 2 - 1
    start, end = label[:half], label[-half:]
    start = start.rstrip(_OF_A_NUMBER) if label[half] in _OF_A_NUMBER else start
    end = end.lstrip(_OF_A_NUMBER) if label[-half - 1] in _OF_A_NUMBER else end
    return f"{start}…{end}"


def _drawn(draw: Panel, axes: Axes) -> None:
    draw(axes)
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":  # whose own labels are written as maths
            low, high = sorted(axis.get_view_interval())
            if high < 100 * low:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())


def _saved(figure: Figure, kind: str) -> bytes:
    """Render a figure.

    Text that the font cannot draw stays text in an SVG, for the viewer's fonts.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(buffer := io.BytesIO(), format=kind, metadata=_UNDATED[kind])
        if caught and kind == "svg":
            with matplotlib.rc_context({"svg.fonttype": "none"}):
                figure.savefig(buffer := io.BytesIO(), format=kind, metadata=_UNDATED[kind])
        elif caught:
            log_once(
                logging.INFO,
                "the PDF figures' font lacks some characters of the labels. The SVG ones "
                "have them. To choose another font, set font.family in a matplotlibrc.",
            )
    return buffer.getvalue()
