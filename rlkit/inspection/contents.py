"""What an inspection's page says about episodes in an env, or about logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlkit.inspection import charts
from rlkit.inspection.arena import Arena
from rlkit.inspection.behaviour import Behaviour
from rlkit.inspection.charts import LOW_PANEL, RED
from rlkit.inspection.disturbances import Disturbances, percent
from rlkit.inspection.films import Film
from rlkit.inspection.games import CUT
from rlkit.inspection.inputs import Input
from rlkit.inspection.logged import Logged
from rlkit.inspection.responses import Responses
from rlkit.inspection.side import Side
from rlkit.inspection.trials import Trials, most_moving
from rlkit.messages import listed, rounded
from rlkit.report.charts import BLUE, GREY, bars, height_for
from rlkit.report.figures import Chart, Panel
from rlkit.report.page import animations, bullets, panels, paragraph, subheading, table
from rlkit.report.tables import Row

_MOST_EFFECTS, _MOST_NAMED, _MOST_COMPARED = 8, 4, 2
_LONGEST_LOGGED = 500


@dataclass(frozen=True)
class Contents:
    """A part of the page."""

    findings: list[str]
    """The sentences that lead it, and that are printed."""
    sections: dict[str, list[str]]


def about_trials(
    arena: Arena, trials: Trials, size: float, films: Mapping[int, Film] | str
) -> Contents:
    """`films` may be the reason why there are none."""
    steps = trials.steps
    behaviour = Behaviour(arena.side, steps, trials.responses)
    totals = [episode.total for episode in steps.episodes]
    how = "its likeliest actions" if arena.deterministic else "sampled actions"
    lowest, mean, highest = map(rounded, (min(totals), trials.fragility.mean, max(totals)))
    returns = f"returns go from {lowest} to {highest}, with a mean of {mean}"
    returns = f"every return is {mean}" if lowest == highest else returns
    played = f"In {len(totals):,} episodes with {how}, {returns}."
    if cut := sum(episode.ending == CUT for episode in steps.episodes):
        played += (
            f" {cut} had not ended after {arena.longest:,} steps, and count only that far. "
            "A higher inspect.steps lets them run longer."
        )
    said = trials.fragility.verdict(), trials.fragility.about_noise()
    return Contents(
        [played, *filter(None, said), *trials.failures],
        {
            "The best, the median and the worst episode": [
                _films(trials, films),
                *behaviour.episodes(),
            ],
            "How the episodes end": behaviour.endings(),
            "How the action changes with each input": behaviour.responses(),
            "Noise, offsets and delay": _fragility(arena, trials, size),
        },
    )


def _films(trials: Trials, films: Mapping[int, Film] | str) -> str:
    if isinstance(films, str):
        return paragraph(f"There is no video: {films}.")
    shown = {}
    for kind, index in trials.steps.typical().items():
        webp, every, again = films[index]
        caption = f"The {kind}: return {rounded(again.total)}"
        if not np.isclose(again.total, trials.steps.episodes[index].total):
            caption = f"The {kind}'s seed, which the env did not repeat: {rounded(again.total)}"
        shown[caption + (f". One frame in {every}." if every > 1 else ".")] = webp
    return animations(shown)


def _fragility(arena: Arena, trials: Trials, size: float) -> list[str]:
    fragility, made = trials.fragility, trials.disturbances
    if not (everything := [*fragility.effects, *fragility.others]):
        return []
    worst, noises = fragility.effects[:_MOST_EFFECTS], fragility.noises
    is_cut = len(worst) < len(fragility.effects)
    ranked = f"The worst {len(worst)} of {len(fragility.effects)}" if is_cut else "Each disturbance"
    shown = {ranked: worst, "Noise of several sizes": noises}
    drawn: dict[str, Panel] = {
        title: partial(charts.effects, title, rows) for title, rows in shown.items() if rows
    }
    legend = {"a loss": RED, "within chance": GREY}
    legend |= {"a gain": BLUE} if any(effect.change.low > 0 for effect in everything) else {}
    rows: list[Row] = [
        {
            "disturbance": disturbance.label,
            "mean return": fragility.mean + change.value,
            "change": change.value,
            "from": change.low,
            "to": change.high,
        }
        for disturbance, change in everything
    ]
    notes = [
        f"Each disturbance was played on the same {len(trials.seeds):,} seeds, and changes only "
        "what the policy is shown. The intervals hold all together with a chance of 95%, and leave "
        "room for rare episodes that lose as much as any here did, or else a whole return. More "
        "inspect.episodes narrow them.",
        *_about_sizes(arena.side, made, trials.offset, size, "A higher inspect.steps tries more."),
    ]
    height = height_for(max(len(worst), len(noises)), LOW_PANEL)
    if fragility.changes_nothing and not any(effect.change.value for effect in everything):
        tried = ", ".join(effect.disturbance.label for effect in everything)
        return [paragraph(f"No episode's return changed under {tried}."), bullets(notes[1:])]
    return [
        panels(Chart("fragility", drawn, legend, height)),
        bullets(notes),
        table(rows, "Every disturbance"),
    ]


def _about_sizes(
    side: Side, made: Disturbances, offset: Sequence[Input], size: float, for_more: str = ""
) -> list[str]:
    notes = []
    if made.sensors:
        notes.append(
            "Noise is Gaussian, on every sensor and new at each step. An offset is on one sensor, "
            f"and lasts. Both are {percent(size)} of the sensor's standard deviation in these "
            "episodes (inspect.size). Other sizes may rank otherwise."
        )
    if made.constant:
        notes.append(
            "A sensor that never moved has its own value, or 1 if that is 0, in place of a "
            f"standard deviation: {_some(made.constant)}."
        )
    if len(offset) < len(made.sensors):
        notes.append(
            f"Of {len(made.sensors):,} sensors, the {len(offset)} on which an offset moves the "
            f"action most were given one. {for_more}"
        )
    if exact := [one for one in side.inputs.all if not one.leaf.is_sensor]:
        notes.append(f"Categories, counts and text get no noise or offset: {_some(exact)}.")
    if side.env.has_masks or side.env.options.points_at:
        notes.append("A delay leaves masks, and items that an action points at, up to date.")
    return notes


def _some(inputs: Sequence[Input]) -> str:
    return listed((one.name for one in inputs), _MOST_NAMED)


def about_logs(side: Side, logged: Logged, which: str, size: float) -> Contents:
    """`which` describes the episodes, as in "held-out episodes"."""
    steps, responses = logged.steps, Responses(side, logged.steps)
    behaviour, gaps = Behaviour(side, steps, responses), side.actions.gaps
    mean, low, high = logged.mean_of(gaps(logged.chosen, steps.actions).mean(1).clip(max=1))
    spans = [output.span for output in side.actions.outputs]
    amount = f"{mean:.1%}" + ("" if np.isnan(low) else f" (95% interval {low:.1%} to {high:.1%})")
    difference = (
        f"the policy's action is on average {amount} of its range away from the logged one"
        if any(spans)
        else f"the policy makes {amount} of the choices otherwise than the logs"
    )
    findings = [
        f"In {len(steps.age):,} steps of {len(steps.episodes):,} {which}, {difference}.",
        "Whether it does better than the logs is for command=estimate to say.",
    ]
    compared = {
        output.name: charts.against_logs(output, steps.actions[:, i], logged.chosen[:, i])
        for i, output in behaviour.outputs.items()
    }
    legend = {"the logs": GREY, "the policy": BLUE}
    comparison = [panels(Chart("against_logs", compared, {} if all(spans) else legend))]
    has_past = bool(steps.age.any())
    if has_past:
        comparison += [
            subheading("Step by step"),
            panels(Chart("both", _beside_the_logs(logged, behaviour), legend, LOW_PANEL)),
            paragraph(
                f"Up to the first {_LONGEST_LOGGED} steps. The policy is shown the logged "
                "observations, so its own actions change nothing."
            ),
        ]
    return Contents(
        findings,
        {
            "The policy and the logs": comparison,
            "The best, the median and the worst logged episode": behaviour.episodes() * has_past,
            "How the logged episodes end": behaviour.endings() if has_past else [],
            "How the action changes with each input, in the logs": behaviour.responses(),
            "Noise, offsets and delay, in the logs": _moved(side, logged, responses, size),
        },
    )


def _beside_the_logs(logged: Logged, behaviour: Behaviour) -> dict[str, Panel]:
    steps, drawn = logged.steps, {}
    for column, output in list(behaviour.outputs.items())[:_MOST_COMPARED]:
        for kind, index in steps.typical().items():
            rows = steps.of_episode(index)[:_LONGEST_LOGGED]
            lines = [
                (steps.time[rows], actions[rows, column], colour)
                for actions, colour in ((steps.actions, GREY), (logged.chosen, BLUE))
            ]
            title = f"{output.name}, the {kind} episode"
            drawn[title] = charts.over_time(title, lines, None if output.span else output.labels)
    return drawn


def _moved(side: Side, logged: Logged, responses: Responses, size: float) -> list[str]:
    made = Disturbances(side.inputs, logged.steps.frames)
    offset = most_moving(responses, made, _MOST_EFFECTS)
    has_past = bool(logged.steps.age.any()) and not side.inputs.is_large
    if not (disturbances := made.of_one_size(size, offset, has_past)):
        return []
    moved = zip((x.label for x in disturbances), responses.moved_by(disturbances), strict=True)
    shares = sorted(moved, key=lambda pair: -pair[1])[:_MOST_EFFECTS]
    title = "Each disturbance"
    if len(shares) < len(disturbances):
        title = f"The largest {len(shares)} of {len(disturbances)}"
    drawn: dict[str, Panel] = {title: partial(bars, title, side.actions.gap_unit, shares)}
    return [
        paragraph("Logs show how far the action moves. What that costs takes an env to measure."),
        panels(Chart("moved", drawn, height=height_for(len(shares), LOW_PANEL))),
        bullets(_about_sizes(side, made, offset, size)),
    ]
