"""The helper process that copies a run into MLflow: `python -m rlkit.runtime.mlflow_writer DIR`.

Standard input brings a line with the store's URI, and later one with the run's end status. If
input ends without that, the training process was killed.
"""

import json
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_METRICS_PER_BATCH, MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from rlkit.config.keys import as_plain_data, flatten, spell
from rlkit.config.saved import saved_config
from rlkit.runtime.run_dir import RunDir, read_json, write_json
from rlkit.runtime.tracking_store import Store, without_password

_POLL_S = 0.5


class Writer:
    """Each `sync` sends whatever MLflow does not have yet, so a failed one is simply repeated."""

    def __init__(self, store: Store, files: RunDir) -> None:
        self._store, self._files = store, files
        self._config, self._record = saved_config(files.path), read_json(files.record)
        self._client: MlflowClient | None = None
        self._run_id = ""
        self._sent_step = 0
        self._bytes_sent = 0

    def sync(self, status: str | None = None) -> None:
        # After a failure, ask again what the store has: the failed call may have got through.
        client, self._client = self._client or self._attach(), None
        for metrics, position in self._unsent_rows():
            client.log_batch(self._run_id, metrics=metrics)
            self._bytes_sent = position
        if status is not None:
            client.set_terminated(self._run_id, status)
        self._client = client

    def _attach(self) -> MlflowClient:
        config, files = self._config, self._files
        client, experiment_id = _open(self._store, config.tracking.experiment)
        uri = without_password(self._store.uri)
        run = self._linked_run(client, uri)
        if run is None:
            name = config.tracking.run_name or f"{config.env.id} seed={config.seed}"
            run = client.create_run(experiment_id, self._record["started_ms"], run_name=name)
            write_json(files.mlflow_link, {"uri": uri, "run_id": run.info.run_id})
        self._run_id = run.info.run_id
        self._sent_step = int(run.data.metrics.get("timesteps_total", 0))
        params = [
            Param(key, spell(value)[:MAX_PARAM_VAL_LENGTH])
            for key, value in flatten(as_plain_data(config)).items()
            if key not in run.data.params
        ]
        tags = self._record["tags"] | {"run_dir": str(files.path)}
        client.log_batch(
            self._run_id,
            params=params,
            tags=[RunTag(key, text[:MAX_TAG_VAL_LENGTH]) for key, text in tags.items()],
        )
        client.update_run(self._run_id, "RUNNING")
        for path in (files.plan, files.config):
            client.log_artifact(self._run_id, str(path))
        return client

    def _linked_run(self, client: MlflowClient, uri: str) -> Run | None:
        link = read_json(self._files.mlflow_link)
        if link.get("uri") != uri:
            return None
        try:
            run = client.get_run(link["run_id"])
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _unsent_rows(self) -> Iterator[tuple[list[Metric], int]]:
        """Whole rows of result.jsonl, a request's worth at a time, and the position after them."""
        if not self._files.results.exists():
            return
        metrics: list[Metric] = []
        position = self._bytes_sent
        with self._files.results.open("rb") as file:
            file.seek(position)
            while (line := file.readline()).endswith(b"\n"):  # or it is still being written
                row = json.loads(line)
                if metrics and len(metrics) + len(row) > MAX_METRICS_PER_BATCH:
                    yield metrics, position
                    metrics = []
                position += len(line)
                # A resumed run repeats the steps since its checkpoint. Each keeps one point.
                if (step := row["timesteps_total"]) > self._sent_step:
                    when_ms = self._record["started_ms"] + int(1000 * row["time/total_s"])
                    metrics += [Metric(name, float(x), when_ms, step) for name, x in row.items()]
        if metrics:
            yield metrics, position


def _open(store: Store, experiment: str) -> tuple[MlflowClient, str]:
    path = store.sqlite_file
    if path is None:
        client = MlflowClient(store.uri)
        return client, _experiment_id(client, experiment, None)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _create_database(path)
        client = MlflowClient(store.uri)
        return client, _experiment_id(client, experiment, (path.parent / "mlartifacts").as_uri())


def _create_database(path: Path) -> None:
    """Creation takes seconds, and a file left half made would never open again."""
    with TemporaryDirectory(dir=path.parent, prefix=".new-mlflow-") as directory:
        fresh = Path(directory, path.name)
        MlflowClient(Store.at(fresh).uri).search_experiments()
        fresh.replace(path)


def _experiment_id(client: MlflowClient, name: str, artifacts: str | None) -> str:
    # A deleted experiment keeps its name and takes no runs.
    for candidate in (name if number == 1 else f"{name}-{number}" for number in count(1)):
        found = client.get_experiment_by_name(candidate)
        if found is None:
            return client.create_experiment(candidate, artifacts)
        if found.lifecycle_stage == "active":
            break
    assert found is not None
    return str(found.experiment_id)


def main() -> None:
    # Schedulers signal every process of a job. This one ends when its input does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    store, files = Store(sys.stdin.readline().strip()), RunDir(sys.argv[1])
    # The helper of a run that was killed may still be at work when the run is resumed.
    with FileLock(files.path / ".tracking.lock"), ThreadPoolExecutor(1) as pool:
        writer, ending, pause = Writer(store, files), pool.submit(sys.stdin.readline), 0.0
        while not wait([ending], pause).done:
            try:
                writer.sync()
                pause = _POLL_S
            except Exception:
                print(time.ctime(), traceback.format_exc(limit=0), file=sys.stderr, flush=True)
                pause = min(2 * pause + _POLL_S, 30)
        status = ending.result().strip()
        # Without a status, this helper may have outlived a resumed run that has since ended.
        writer.sync(status or read_json(files.record)["status"].replace("RUNNING", "KILLED"))


if __name__ == "__main__":
    main()
