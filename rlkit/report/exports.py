"""Tables as files for other programs, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from pandas import DataFrame

from rlkit.report.tables import Row

_FOR_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # after a row's end they would be its options
    | {
        char: f"\\text{name}{{}}"
        for char, name in zip(
            "\\~^<>|",
            ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"),
            strict=True,
        )
    }
)


def rows_as_csv(rows: list[Row]) -> bytes:
    return _csv([rows[0], *(row.values() for row in rows)]).encode()


def frame_as_csv(frame: DataFrame) -> bytes:
    """Return the frame as CSV, with the byte-order mark that Excel needs to read UTF-8."""
    cells = frame.astype(object).where(frame.notna(), None)
    return _csv([frame.columns, *cells.itertuples(index=False)]).encode("utf-8-sig")


def _csv(lines: Iterable[Iterable[Any]]) -> str:
    def as_text(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value  # to a spreadsheet

    csv.writer(buffer := io.StringIO()).writerows(map(as_text, line) for line in lines)
    return buffer.getvalue()


def as_latex(rows: list[Row], comment: str) -> bytes:
    def line(cells: Iterable[str]) -> str:
        escaped = (" ".join(cell.split()).translate(_FOR_LATEX) for cell in cells)
        return " & ".join(re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell) for cell in escaped) + r" \\"

    lines = [
        f"% {' '.join(comment.split())} Needs \\usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", line(rows[0]), r"\midrule"),
        *(line(row.values()) for row in rows),
        *(r"\bottomrule", r"\end{tabular}", ""),
    ]
    return "\n".join(lines).encode()
