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
from rlkit.report.page import bullets, code, page, panels, paragraph, statement, table
from rlkit.report.population import member_rows, population_chart
from rlkit.report.runs import SECONDS
from rlkit.report.search import Search
from rlkit.report.statistics import FEWEST_SEEDS
from rlkit.tracking.objective import STEPS, lower_is_better
from rlkit.tracking.population import Population

_MOST_ENVS_IN_A_TITLE = 4
_SUMMARIES = (
    "Each figure is the interquartile mean over seeds, or below 4 seeds their mean. Brackets hold "
    f"a 95% bootstrap interval. Below {FEWEST_SEEDS} seeds there is none, and parentheses hold the "
    "seeds' range."
)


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
        self.aggregates = aggregates = Aggregates(
            runs,
            metric,
            ranges,
            _minimises(runs, metric, (search or population) if is_searched else None),
        )
        self.flags = [*flags_about(runs, metric), *aggregates.flags]
        self.outcomes = tables.outcome_rows(runs, aggregates.scorings, metric)
        self.conclusion = None if population else aggregates.conclusion()
        titles = " or ".join(dict.fromkeys(each.title for each in aggregates.scorings.values()))
        about = f"The scores are the {titles}. {_SUMMARIES}"
        self.files = {
            "curves.csv": frame_as_csv(as_frame(runs)),
            "table.tex": as_latex(tables.paper_rows(aggregates), about),
        }
        """What goes beside the page, by name."""
        notes = list(notes_about(runs))
        sections = {
            "Warnings": [bullets(self.flags, are_warnings=True)] if self.flags else [],
            "Search": self._search(search) if search else [],
            "Population": self._population(population) if population else [],
            "Outcome": self._outcome(),
            "Over all envs" if len(runs.cells) > 1 else "Comparison": self._over_envs(),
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
        is_a_race = any(each.target is not None for each in self.aggregates.scorings.values())
        race = (
            " Runs that stop at a target return are ranked by what it took to get there. One that "
            "did not get there counts as the slowest."
        )
        return [
            statement(self.conclusion) if self.conclusion else "",
            table(self.outcomes),
            paragraph(f"The best come first. {_SUMMARIES}{race if is_a_race else ''}"),
            table(differences, "Every key in which the settings differ"),
        ]

    def _over_envs(self) -> list[str]:
        aggregates = self.aggregates
        chart = charts.over_envs(aggregates)
        parts = [self._shown(chart)] if chart.panels else []
        if aggregates.has_a_scale:
            scale = (
                "as score_ranges says"
                if self._has_ranges
                else "from the worst score on that env to the best, so they compare only within "
                "this report; score_ranges sets other ends"
            )
            parts += [
                table(tables.aggregate_rows(aggregates)),
                paragraph(
                    f"Each env counts equally. Its scores are scaled {scale}. The 95% intervals "
                    "resample seeds within each env."
                ),
                table(tables.range_rows(aggregates), "The scale of each env"),
            ]
        if aggregates.improvements and self.conclusion:
            parts += [
                table(tables.improvement_rows(aggregates)),
                paragraph(
                    "The chance that a run of one setting beats a run of the other, with its 95% "
                    "interval. A setting wins if all of its intervals are above 0.5. That takes 4 "
                    "seeds of each, or 3 on several envs."
                ),
            ]
        return parts

    def _curves(self) -> list[str]:
        runs, shown = self._runs, self.aggregates.settings
        is_cut = len(shown) == MOST_SETTINGS < len(runs.settings)
        return [
            *(
                self._shown(charts.learning_curves(runs, shown, self._metric, against))
                for against in (STEPS, SECONDS)
            ),
            paragraph(
                "Thin lines are single seeds. The thick line is their interquartile mean, with "
                f"a 95% band from {FEWEST_SEEDS} seeds on, and it ends where the first seed "
                "stopped. A dotted line that ends in a cross is a run that is not counted."
                + (f" The figures show the best {MOST_SETTINGS} settings." if is_cut else "")
            ),
        ]


def _minimises(runs: Comparison, metric: str, sweep: Search | Population | None) -> bool:
    """`sweep` is the search or the population that had this metric as its objective."""
    if sweep is not None:
        return sweep.minimises
    kept_by = {
        (r.config["checkpoints.best_by"], r.config["checkpoints.best_mode"]) for r in runs.runs
    }
    return lower_is_better(metric) or kept_by == {(metric, "min")}
