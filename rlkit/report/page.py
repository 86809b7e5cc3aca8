"""The report as one HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape

from rlkit.report import charts, tables
from rlkit.report.runs import RunData
from rlkit.report.statistics import RESAMPLES

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere }
img { width: 100% } li { color: #9a3412 } p { color: #555 }
"""


def _table(rows: list[tables.Row]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(c))}</{tag}>" for c in cells) + "</tr>"

    body = "\n".join(line("td", row.values()) for row in rows)
    return f"<table>{line('th', rows[0])}\n{body}</table>"


def _image(svg: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'


def render_page(title: str, groups: dict[str, list[RunData]], metric: str, flags: list[str]) -> str:
    """`groups` holds finished runs only."""
    listed = "".join(f"<li>{escape(flag)}</li>" for flag in flags)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
<h2>Flags</h2>
{f"<ul>{listed}</ul>" if flags else "<p>None: runs that asked for the same got the same.</p>"}
<h2>Outcome</h2>
{_table(tables.outcome_rows(groups, metric))}
<p>Interquartile means over seeds, with 95% percentile intervals from {RESAMPLES:,} bootstrap
resamples. Below 4 seeds this is the plain mean, and below about 10 the intervals are too narrow.
Where runs stop at a target return, compare their steps and seconds.</p>
<h2>Learning curves</h2>
{_image(charts.learning_curves(groups, metric), "Learning curves")}
<p>Thin lines are single seeds. The thick line and its band end where the first seed stopped.</p>
<h2>Requested and realized batches</h2>
{_table(tables.batch_rows(groups))}
<h2>Where the time went</h2>
{_image(charts.time_split(groups), "Seconds spent sampling and learning")}
</body></html>
"""
