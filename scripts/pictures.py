"""Draws the diagrams of docs/batches.md: `python -m scripts.pictures`."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_COLOURS, _PADDING = ("#9ecae1", "#fdd0a2", "#a1d99b", "#dadaeb"), "#ffffff"
_CELL, _GAP, _LINE, _LABELS, _WIDTH = 20, 10, 26, 130, 740


class Step(NamedTuple):
    colour: str
    text: str


Row = tuple[str, Sequence[Sequence[Step]]]
"""A label, and groups of steps with a gap between them."""


def steps(copy: int, count: int) -> list[Step]:
    return [Step(_COLOURS[copy], str(number + 1)) for number in range(count)]


def cut(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def shuffled(groups: Sequence[Sequence[T]]) -> list[T]:
    items = [item for group in groups for item in group]
    return random.Random(0).sample(items, len(items))


def plain() -> Iterator[str | Row]:
    copies = [steps(copy, count) for copy, count in enumerate((9, 9, 8))]
    yield "Sampling: 3 env copies share a batch of 26 steps, in fragments of up to 4"
    yield from ((f"copy {index}", cut(copy, 4)) for index, copy in enumerate(copies))
    yield "Learning: each epoch shuffles the 26 steps into minibatches of up to 8"
    yield "4 updates", cut(shuffled(copies), 8)


def lstm() -> Iterator[str | Row]:
    copies = [cut([*steps(copy, 11), Step(_PADDING, "")], 4) for copy in range(2)]
    yield "Sampling: 2 copies share 22 steps, cut into sequences of 4. White is padding"
    yield from ((f"copy {index}", sequences) for index, sequences in enumerate(copies))
    yield "Learning: whole sequences are shuffled, and 2 of them make a minibatch of 8"
    yield "3 updates", cut([step for sequence in shuffled(copies) for step in sequence], 8)


def workers() -> Iterator[str | Row]:
    copies = [steps(copy, count) for copy, count in enumerate((7, 7, 6, 6))]
    yield "Sampling: 2 workers with 2 copies each share the same batch of 26 steps"
    yield from ((f"worker {i // 2}, copy {i}", [copy]) for i, copy in enumerate(copies))
    yield "Learning: as without workers"
    yield "4 updates", cut(shuffled(copies), 8)


def replay() -> Iterator[str | Row]:
    copies = [steps(copy, 20) for copy in range(2)]
    yield "Sampling: in each round, 2 copies add a fragment of 2 steps to the buffer"
    yield from ((f"buffer, copy {index}", cut(copy, 2)) for index, copy in enumerate(copies))
    yield "Learning: each update draws a batch of 8 steps from the whole buffer"
    yield "1 update", [shuffled(copies)[:8]]


def svg(lines: list[str | Row]) -> str:
    parts = []
    for index, line in enumerate(lines):
        top = 10 + index * _LINE
        if isinstance(line, str):
            parts.append(f'<text x="10" y="{top + 15}" font-weight="bold">{line}</text>')
            continue
        parts.append(f'<text x="10" y="{top + 15}">{line[0]}</text>')
        left = _LABELS
        for group in line[1]:
            for colour, text in group:
                box = f'x="{left}" y="{top}" width="{_CELL}" height="{_CELL}"'
                number = f'x="{left + _CELL // 2}" y="{top + 14}" font-size="11"'
                parts.append(f'<rect {box} fill="{colour}" stroke="#777"/>')
                parts.append(f'<text {number} text-anchor="middle">{text}</text>')
                left += _CELL
            left += _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {14 + len(lines) * _LINE}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="13">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>\n'
    )


if __name__ == "__main__":
    for picture in (plain, lstm, workers, replay):
        path = Path(__file__).parents[1] / f"docs/images/batch_{picture.__name__}.svg"
        path.write_text(svg(list(picture())), "utf-8")
