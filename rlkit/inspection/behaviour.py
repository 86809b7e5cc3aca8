"""The sections of an inspection that an env and logs have in common."""

from collections.abc import Mapping
from functools import partial
from itertools import zip_longest

import numpy as np
from scipy.stats import binomtest

from rlkit.inspection import charts
from rlkit.inspection.charts import LOW_PANEL
from rlkit.inspection.inputs import Input
from rlkit.inspection.responses import Responses, first_spatial_axis
from rlkit.inspection.side import Side
from rlkit.inspection.steps import Steps
from rlkit.messages import rounded
from rlkit.report.charts import bars, height_for
from rlkit.report.figures import Chart, Panel
from rlkit.report.page import panels, paragraph, subheading, table
from rlkit.report.tables import Row

_MOST_TRACES, _MOST_OUTPUTS, _MOST_CURVES, _MOST_BARS, _MOST_IMAGES = 9, 6, 6, 12, 2
_FIGURES = "lowest", "mean", "highest", "standard deviation"


class Behaviour:
    """What a policy was shown in some episodes, what it did, and which inputs made it do so."""

    def __init__(self, side: Side, steps: Steps, responses: Responses) -> None:
        self._side, self._steps, self._responses = side, steps, responses
        inputs = side.inputs.all
        self.reliance = dict(zip(inputs, responses.reliance(inputs).tolist(), strict=True))
        self._ranked = sorted(inputs, key=lambda one: -self.reliance[one])
        spans = [output.span or 1 for output in side.actions.outputs]
        by_use = np.argsort(-steps.actions.std(0) / spans, kind="stable")
        self.outputs = {int(x): side.actions.outputs[x] for x in np.sort(by_use[:_MOST_OUTPUTS])}
        """Those of the action's numbers that are drawn, by their column."""

    def episodes(self) -> list[str]:
        """The best, the median and the worst, with a line for each in every panel."""
        steps, side, typical = self._steps, self._side, self._steps.typical()
        colours = {kind: charts.EPISODE_COLOURS[kind] for kind in typical}
        rows = {kind: steps.of_episode(index) for kind, index in typical.items()}

        def lines(column: np.ndarray) -> list[charts.Line]:
            return [(steps.time[own], column[own], colours[kind]) for kind, own in rows.items()]

        def of_rewards(title: str, shown: Mapping[str, np.ndarray]) -> Panel:
            return charts.over_time(
                title, [(np.r_[: len(y)], y, colours[x]) for x, y in shown.items()]
            )

        rewards = {kind: np.array(steps.episodes[x].rewards) for kind, x in typical.items()}
        so_far = {kind: own.cumsum() for kind, own in rewards.items()}
        earned = {"reward": rewards, "return so far": so_far}
        done = {
            x.name: charts.over_time(
                x.name, lines(steps.actions[:, i]), None if x.span else x.labels
            )
            for i, x in self.outputs.items()
        } | {title: of_rewards(title, shown) for title, shown in earned.items()}

        names, by_trace = side.inputs.trace_names, {x.trace: x for x in self._ranked}
        counts = [column for column in range(len(names)) if column not in by_trace]
        columns = [*counts, *(column for column in by_trace if column is not None)]
        seen = {
            names[i]: charts.over_time(
                names[i], lines(steps.traces[:, i]), _options(by_trace.get(i))
            )
            for i in sorted(columns[:_MOST_TRACES])
        }
        for image in self._images():
            for kind, own in rows.items():
                for row in np.intersect1d(own, steps.kept)[-1:]:
                    title = f"{image.name}, {kind}, step {steps.time[row]}"
                    seen[title] = partial(charts.picture, title, steps.at(row)[image.leaf])
        legend = {
            f"{kind}: {self.outcome(index)}": colours[kind] for kind, index in typical.items()
        }
        return [
            panels(Chart("done", done, legend, LOW_PANEL)),
            self._left_out(len(self.outputs), len(side.actions.outputs), "actions that vary most"),
            subheading("Observations") if seen else "",
            panels(Chart("seen", seen, colours, LOW_PANEL)) if seen else "",
            self._left_out(_MOST_TRACES, len(columns), "inputs that the action depends on most"),
            paragraph(
                "Actions and observations are those of the first agent that the policy plays."
            )
            if len(side.roles) > 1
            else "",
        ]

    def outcome(self, index: int) -> str:
        episode = self._steps.episodes[index]
        return f"return {rounded(episode.total)} in {len(episode.rewards):,} steps"

    def endings(self) -> list[str]:
        episodes, rows = self._steps.episodes, list[Row]()
        for ending in sorted({str(episode.ending) for episode in episodes}):
            own = [episode for episode in episodes if episode.ending == ending]
            rows.append(
                {
                    "ending": ending,
                    "episodes": len(own),
                    "share [95% interval]": _share(len(own), len(episodes)),
                    "mean steps": float(np.mean([len(episode.rewards) for episode in own])),
                    "mean return": float(np.mean([episode.total for episode in own])),
                }
            )
        return [table(rows, as_cards=True), panels(charts.endings(episodes))]

    def responses(self) -> list[str]:
        side, responses = self._side, self._responses
        shares = [(one.name, self.reliance[one]) for one in self._ranked[:_MOST_BARS]]
        title = "With one input from another step"
        overview: dict[str, Panel] = {title: partial(bars, title, side.actions.gap_unit, shares)}
        for image in self._images():
            example = responses.frames[image.leaf][0]
            height, width = example.shape[first_spatial_axis(example.shape) :][:2]
            patches = responses.reliance_on_patches(image)
            title = f"{image.name}, one patch from another step"
            overview[title] = partial(charts.heat_map, title, patches, height / width)
            overview[image.name] = partial(charts.picture, f"{image.name}, an example", example)
        numbers = (x for x in self._ranked if x.trace is not None and not x.leaf.is_of_items)
        moving = [one for one in numbers if self.reliance[one] > 0][:_MOST_CURVES]
        curves = [responses.curve(one) for one in moving]
        how = (
            f"The policy was shown up to {responses.replayed} first steps of some episodes again, "
            "so that its memory counts, with one input changed at each"
            if side.has_memory
            else f"The policy was shown {responses.situations} of these steps again, with one "
            "input changed"
        )
        if not any(self.reliance.values()):
            return [paragraph(f"{how}. No input changed its likeliest action.")]
        return [
            paragraph(
                f"{how}. Its likeliest action is compared. The other inputs stay as they were, so "
                "some of the combinations may never occur."
            ),
            panels(Chart("reliance", overview, height=height_for(len(shares), 2.4))),
            self._left_out(_MOST_BARS, len(self._ranked), "inputs that move it most"),
            *(
                [
                    subheading("With one input held at each value"),
                    *map(panels, charts.response_curves(curves, side.actions.outputs)),
                ]
                if curves
                else []
            ),
            table(list(map(self._input_row, self._ranked)), "Every input"),
        ]

    def _images(self) -> list[Input]:
        return [one for one in self._ranked if one.leaf.is_image][:_MOST_IMAGES]

    def _input_row(self, one: Input) -> Row:
        row: Row = {"input": one.name, "action's change": f"{self.reliance[one]:.1%}"}
        values = np.zeros(0)
        if one.trace is not None and not one.labels:
            values = self._steps.traces[:, one.trace]
            values = values[np.isfinite(values)]
        figures = [values.min(), values.mean(), values.max(), values.std()] if len(values) else []
        return row | dict(zip_longest(_FIGURES, map(float, figures), fillvalue=""))

    @staticmethod
    def _left_out(shown: int, count: int, which: str) -> str:
        return paragraph(f"Of {count:,}, these are the {shown} {which}.") if shown < count else ""


def _options(one: Input | None) -> list[str] | None:
    is_a_choice = one and one.leaf.part and one.leaf.part.is_one_hot and not one.leaf.is_of_items
    return list(map(str, one.labels)) if one and is_a_choice else None


def _share(count: int, total: int) -> str:
    """Return a share with Clopper and Pearson's interval."""
    low, high = binomtest(count, total).proportion_ci()
    return f"{count / total:.0%} [{np.floor(100 * low):.0f}%, {np.ceil(100 * high):.0f}%]"
