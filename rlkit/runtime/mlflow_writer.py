"""The helper process that copies a run into MLflow.

Standard input brings one line of JSON that describes the run, and later its end status. If input
ends without one, the training process was killed. The run's id goes to standard output.
"""

import json
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.utils.validation import MAX_METRICS_PER_BATCH, MAX_PARAM_VAL_LENGTH

from rlkit.runtime.run_dir import RunDir
from rlkit.runtime.tracking_store import Store

_POLL_S = 0.5


class Writer:
    """Each `sync` sends whatever MLflow does not have yet, so a failed one is simply repeated."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._files = RunDir(request["run_dir"])
        self._started_ms = int(self._files.plan.stat().st_mtime * 1000)
        self._client: MlflowClient | None = None
        self.run_id = ""
        self._described = False
        self._bytes_read = 0
        self._unsent: list[Metric] = []

    def sync(self, status: str | None = None) -> None:
        client = self._client or self._start_run()
        if not self._described:
            params = self._request["params"].items()
            client.log_batch(
                self.run_id, params=[Param(k, v[:MAX_PARAM_VAL_LENGTH]) for k, v in params]
            )
            for path in (self._files.plan, self._files.config):
                client.log_artifact(self.run_id, str(path))
            self._described = True
        while self._unsent or self._read_rows():
            client.log_batch(self.run_id, metrics=self._unsent[:MAX_METRICS_PER_BATCH])
            del self._unsent[:MAX_METRICS_PER_BATCH]
        if status is not None:
            client.set_terminated(self.run_id, status)

    def _start_run(self) -> MlflowClient:
        request = self._request
        client, experiment_id = _open(Store(request["uri"]), request["experiment"])
        run = client.create_run(
            experiment_id, self._started_ms, request["tags"], request["run_name"]
        )
        self._client, self.run_id = client, run.info.run_id
        return client

    def _read_rows(self) -> bool:
        if not self._files.results.exists():
            return False
        with self._files.results.open("rb") as file:
            file.seek(self._bytes_read)
            while len(self._unsent) < MAX_METRICS_PER_BATCH:
                line = file.readline()
                if not line.endswith(b"\n"):  # nothing more, or still being written
                    break
                self._bytes_read += len(line)
                row = json.loads(line)
                when_ms = self._started_ms + int(1000 * row["time/total_s"])
                step = row["timesteps_total"]
                self._unsent += [Metric(name, float(x), when_ms, step) for name, x in row.items()]
        return bool(self._unsent)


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
    writer = Writer(json.loads(sys.stdin.readline()))
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(sys.stdin.readline)
        pause = _POLL_S
        while not ending.done():
            try:
                writer.sync()
                pause = _POLL_S
            except Exception:
                print(time.ctime(), traceback.format_exc(limit=0), file=sys.stderr, flush=True)
                pause = min(2 * pause, 60)
            wait([ending], pause)
    writer.sync(ending.result().strip() or "KILLED")
    print(writer.run_id, flush=True)


if __name__ == "__main__":
    main()
