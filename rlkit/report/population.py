"""A population-based sweep, as its report shows it."""

from contextlib import suppress
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rlkit.report.charts import GREY, ORANGE
from rlkit.report.figures import Chart, shortened
from rlkit.tracking.population import Population

_COLOURS = {"the best member and its ancestors": ORANGE, "other members": GREY}


def population_chart(population: Population) -> Chart:
    ranking = population.ranking()
    lineage = population.lineage(ranking[0]) if ranking else []
    panels = {"Every member's score, from its parent's on": partial(_lineage, population, lineage)}
    for key in population.space:
        panels[f"The schedule of {key}"] = partial(_schedule, population, lineage, key)
    return Chart("population", dict(panels), _COLOURS)


def member_rows(population: Population) -> list[dict[str, Any]]:
    """Return a row for each member, with the surviving ones first, by score."""
    order = dict.fromkeys([*population.ranking(), *reversed(range(len(population.members)))])
    return [
        {"member": number, "parent": "-" if member.parent is None else member.parent}
        | {"generations": f"{member.born + 1} to {member.born + len(member.scores)}"}
        | {"last score": next((x for x in reversed(member.scores) if x is not None), "-")}
        | {key: _as_a_number(value) for key, value in member.values.items()}
        for number in order
        if (member := population.members[number]).scores
    ]


def _as_a_number(value: str) -> float | str:
    with suppress(ValueError):
        return float(value)
    return value


def _scores(population: Population, number: int) -> list[Any]:
    """Return those of all generations so far, of which the first may be its ancestors'."""
    member = population.members[number]
    inherited = [] if member.parent is None else _scores(population, member.parent)[: member.born]
    return inherited + member.scores


def _lineage(population: Population, lineage: list[int], axes: Axes) -> None:
    for number, member in enumerate(population.members):
        scores, first = _scores(population, number), max(0, member.born - 1)
        axes.plot(
            range(first + 1, len(scores) + 1), scores[first:], ".-", color=GREY, linewidth=0.7
        )
    if lineage:
        scores = _scores(population, lineage[-1])
        axes.plot(range(1, len(scores) + 1), scores, ".-", color=ORANGE, linewidth=2)
    _label(axes, "Lineage")
    axes.set_ylabel("objective")


def _schedule(population: Population, lineage: list[int], key: str, axes: Axes) -> None:
    values: list[Any] = [member.values[key] for member in population.members]
    with suppress(ValueError):
        values = list(map(float, values))
        axes.set_yscale("log" if "log" in population.space[key].partition("=")[2] else "linear")
    for member, value in zip(population.members, values, strict=True):
        axes.plot(
            [member.born, member.born + len(member.scores)], [value] * 2, color=GREY, linewidth=0.7
        )
    if lineage:
        starts = [*(population.members[each].born for each in lineage), population.generation]
        heights = [values[each] for each in (*lineage, lineage[-1])]
        axes.step(starts, heights, where="post", color=ORANGE, linewidth=2)
    _label(axes, shortened(key, 40))


def _label(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="generations")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
