"""MLflow's UI, opened on the charts that rlkit's users look at first."""

import json
import os
import warnings
from typing import Any

import uvicorn
from mlflow import MlflowClient

from rlkit.errors import ConfigError, did_you_mean
from rlkit.tracking.store import Store

FIRST_PAGE = "/rlkit"

_KEY = "rlkit"
_CHARTS = {
    "Realized and requested batch size": ["batch/realized", "batch/requested"],
    "Return": ["episode/return_mean"],
}
# Left to itself the UI opens on its pages for language models, where no run is listed.
_TRAINING = "workflowType=machine_learning"
# The UI forgets a view that was shared by a link when the page is reloaded. It keeps the one in
# the browser's storage, with the user's changes.
_OPENING = """<!doctype html><title>rlkit</title><script>
const {key, view, page} = %s;
if (!localStorage.getItem(key)?.includes('"metricSectionId":"rlkit"')) {
  localStorage.setItem(key, JSON.stringify(view));
}
location.replace(page);
</script>"""


def experiment_to_show(store: Store, name: str | None, run_id: str | None) -> str | None:
    """Return the id of the experiment that is named, or else the run's, or else the latest used."""
    client = MlflowClient(store.uri)
    ids = {each.name: str(each.experiment_id) for each in client.search_experiments()}
    if name is not None and name not in ids:
        raise ConfigError(f"tracking.experiment={name}: it has no runs.{did_you_mean(name, ids)}")
    if name is not None:
        return ids[name]
    for which in ([f"run_id = '{run_id}'"] if run_id and run_id.isalnum() else []) + [""]:
        if ids and (runs := client.search_runs([*ids.values()], which, max_results=1)):
            return str(runs[0].info.experiment_id)  # the newest come first
    return None


def serve(store: Store, experiment_id: str | None, host: str, port: int) -> None:
    """Run MLflow's own server in this process, with one more page that leads to the charts."""
    from mlflow.server import app, constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = store.uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = "mlflow-artifacts:/"  # as `mlflow ui` has them
    os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = "./mlartifacts"
    os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
    app.add_url_rule(FIRST_PAGE, _KEY, lambda: _OPENING % json.dumps(_opening(experiment_id)))
    warnings.filterwarnings("ignore", module="mlflow")  # which are for its developers
    uvicorn.run("mlflow.server.fastapi_app:app", host=host, port=port, log_level="warning")


def _opening(experiment_id: str | None) -> dict[str, Any]:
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
    runs = f"/{experiment_id}/runs?compareRunsMode=CHART&" if experiment_id else "?"
    return {
        "key": f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment_id}"]-ReactComponentState',
        "view": view,
        "page": f"/#/experiments{runs}{_TRAINING}",
    }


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
