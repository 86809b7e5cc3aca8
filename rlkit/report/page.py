"""The pieces of an HTML page that needs no other file, and fits a phone."""

from base64 import b64encode
from collections.abc import Iterable
from html import escape

from rlkit.report.figures import Chart
from rlkit.report.tables import Row, rounded

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.15rem; margin-top: 2rem } p { color: #555 }
.table { overflow-x: auto; margin: 1rem 0 } summary { cursor: pointer }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
td { white-space: nowrap } li { color: #9a3412 }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
img { width: 100% } .legend span { margin-right: 1.2rem; display: inline-block }
.legend i { display: inline-block; width: 1.2rem; height: .3rem; margin: 0 .4rem .2rem 0 }
pre { white-space: pre-wrap; background: #f4f4f4; padding: .6rem }
"""


def page(title: str, sections: dict[str, list[str]]) -> str:
    body = "\n".join(
        "\n".join([f"<h2>{escape(heading)}</h2>", *parts])
        for heading, parts in sections.items()
        if parts
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>{_STYLE}</style></head><body>
<h1>{escape(title)}</h1>
{body}
</body></html>
"""


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def code(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def table(rows: list[Row], folded_under: str | None = None) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        texts = (rounded(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    if not rows:
        return ""
    body = "\n".join(line("td", row.values()) for row in rows)
    html = f'<div class="table"><table>{line("th", rows[0])}\n{body}</table></div>'
    if folded_under is None:
        return html
    return f"<details><summary>{escape(folded_under)}</summary>{html}</details>"


def panels(chart: Chart) -> str:
    legend = "".join(
        f'<span><i style="background: {colour}"></i>{escape(label)}</span>'
        for label, colour in chart.legend.items()
    )
    images = "".join(
        f'<img alt="{escape(about)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
        for about, svg in chart.panels_as_svg().items()
    )
    return f'<div class="legend">{legend}</div><div class="panels">{images}</div>'
