"""What the report says, and in which order."""

from collections.abc import Mapping
from typing import Any

from rlkit.report import charts, tables
from rlkit.report.aggregates import MOST_SETTINGS, Aggregates
from rlkit.report.comparison import Comparison
from rlkit.report.exports import as_latex, frame_as_csv
from rlkit.report.figures import Chart
from rlkit.report.flags import flags_about, notes_about
from rlkit.report.frame import as_frame
from rlkit.report.page import bullets, code, page, panels, paragraph, table
from rlkit.report.population import member_rows, population_chart
from rlkit.report.runs import SECONDS, STEPS
from rlkit.report.search import Search
from rlkit.report.statistics import RESAMPLES, RESAMPLES_OVER_ENVS
from rlkit.tracking.population import Population

_MOST_ENVS_IN_A_TITLE = 4


class Report:
    """The sections, tables and figures of a report."""

    def __init__(
        self,
        runs: Comparison,
        metric: str,
        ranges: Mapping[str, Any],
        search: Search | None,
        population: Population | None = None,
    ) -> None:
        self._runs, self._metric, self._has_ranges = runs, metric, bool(ranges)
        is_searched = {run.config["objective"] for run in runs.runs} == {metric}
        minimises = search is not None and search.minimises and is_searched
        self.aggregates = aggregates = Aggregates(runs, metric, ranges, minimises)
        self.flags = [*flags_about(runs, metric), *aggregates.flags]
        self.outcomes = tables.outcome_rows(runs, metric)
        about = f"Final {metric}: interquartile means over seeds, with 95% bootstrap intervals."
        self.files = {
            "curves.csv": frame_as_csv(as_frame(runs)),
            "table.tex": as_latex(tables.paper_rows(runs, aggregates, metric), about),
        }
        """What goes beside the page, by name."""
        notes = list(notes_about(runs))
        sections = {
            "Warnings": [bullets(self.flags, are_warnings=True)] if self.flags else [],
            "Search": self._search(search) if search else [],
            "Population": self._population(population) if population else [],
            "Outcome": self._outcome(),
            "Over all envs": self._over_envs() if aggregates.iqm else [],
            "Learning curves": self._curves(),
            "Marked runs": [table(marked)] if (marked := tables.marked_rows(runs)) else [],
            "Requested and realized batches": [
                table(tables.batch_rows(runs)),
                bullets(notes) if notes else "",
            ],
            "Where the time went": [self._shown(charts.time_split(runs, aggregates.settings))],
        }
        count = len(runs.cells)
        envs = ", ".join(runs.cells) if count <= _MOST_ENVS_IN_A_TITLE else f"{count} envs"
        self.page = page(f"{sum(run.counts for run in runs.runs)} runs on {envs}", sections)

    def _shown(self, chart: Chart) -> str:
        self.files |= chart.files()
        return panels(chart)

    def _search(self, search: Search) -> list[str]:
        advice = paragraph(
            "The best trial was chosen for its value, which therefore flatters it. This trains it "
            "on seeds that the search has not seen:"
        )
        return [
            self._shown(search.chart()),
            *([advice, code(search.command)] if search.command else []),
            table(search.rows(), "Every trial"),
        ]

    def _population(self, population: Population) -> list[str]:
        chart = self._shown(population_chart(population))
        return [chart, table(member_rows(population), "Every member")]

    def _outcome(self) -> list[str]:
        differences = tables.difference_rows(self._runs) if self._runs.setting_keys else []
        return [
            table(self.outcomes),
            paragraph(
                f"Interquartile means over seeds, with 95% percentile intervals from {RESAMPLES:,} "
                "bootstrap resamples. Below 4 seeds this is the plain mean, and below about 10 the "
                "intervals are too narrow. Where runs stop at a target return, compare their steps "
                "and seconds."
            ),
            table(differences, "Every key in which the settings differ"),
        ]

    def _over_envs(self) -> list[str]:
        aggregates = self.aggregates
        scale = (
            "as score_ranges says"
            if self._has_ranges
            else "from the worst final score on that env to the best, so they compare only within "
            "this report; score_ranges sets other ends"
        )
        return [
            self._shown(charts.over_envs(aggregates)),
            table(tables.aggregate_rows(aggregates)),
            table(tables.improvement_rows(aggregates)),
            paragraph(
                f"Each env counts equally. Its scores are scaled {scale}. The 95% intervals "
                f"resample seeds within each env, {RESAMPLES_OVER_ENVS:,} times for the means and "
                f"{RESAMPLES:,} times for the rest."
            ),
            table(tables.range_rows(aggregates), "The scale of each env"),
        ]

    def _curves(self) -> list[str]:
        runs, shown = self._runs, self.aggregates.settings
        is_cut = len(shown) == MOST_SETTINGS < len(runs.settings)
        return [
            *(
                self._shown(charts.learning_curves(runs, shown, self._metric, against))
                for against in (STEPS, SECONDS)
            ),
            paragraph(
                "Thin lines are single seeds. The thick line and its band end where the first seed "
                "stopped. A dotted line that ends in a cross is a run that is not counted."
                + (f" The figures show the best {MOST_SETTINGS} settings." if is_cut else "")
            ),
        ]
