"""A saved view of MLflow's UI, with the charts that rlkit's users look at first."""

import json
from typing import Any

from mlflow import MlflowClient

from rlkit.tracking.store import Store

_KEY = "rlkit"
_CHARTS = {
    "Realized and requested batch size": ["batch/realized", "batch/requested"],
    "Return": ["episode/return_mean"],
}


def page_with_charts(store: Store, run_id: str | None, experiment: str) -> str | None:
    """Save the view in the run's experiment, or else the named one, and return its address."""
    client = MlflowClient(store.uri)
    of_run = (
        client.search_runs(
            [each.experiment_id for each in client.search_experiments()], f"run_id = '{run_id}'"
        )
        if run_id and run_id.isalnum()
        else []
    )
    named = client.get_experiment_by_name(experiment)
    if of_run:
        experiment_id = of_run[0].info.experiment_id
    elif named and named.lifecycle_stage == "active":
        experiment_id = named.experiment_id
    else:
        return None
    section = {"uuid": _KEY, "name": _KEY, "display": True, "isReordered": True}
    view = {
        "compareRunCharts": [_chart(title, metrics) for title, metrics in _CHARTS.items()],
        # Side by side, next to the list of runs, the charts are too narrow for their titles.
        "compareRunSections": [section | {"columns": 1, "cardHeight": 300}],
        # Sorted by its usual name for this, the UI folds a sweep's jobs away, and draws none.
        "orderByKey": "attributes.`created`",
        "isAccordionReordered": True,
        "runsHiddenMode": "FIRST_20_RUNS",
    }
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_KEY}", json.dumps(view))
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={_KEY}&compareRunsMode=CHART"


def _chart(title: str, metrics: list[str]) -> dict[str, Any]:
    return {
        "type": "LINE",
        "uuid": f"{_KEY}-{metrics[0]}",
        "metricSectionId": _KEY,
        "displayName": title,
        "deleted": False,
        "isGenerated": False,
        "metricKey": metrics[0],
        "selectedMetricKeys": metrics,
        "yAxisExpressions": [],
        "xAxisKey": "step",
        "yAxisKey": "metric",
        "lineSmoothness": 0,
        "range": {},
        "scaleType": "linear",
        "xAxisScaleType": "linear",
    }
