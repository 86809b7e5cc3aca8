"""The helper process that copies a run into MLflow. Its argument is the run directory,
and `--revive` lets it make a run anew that was deleted in the store.

Standard input brings a line with the store's URI, and later one with the run's end status. If
input ends without that, the training process was killed.
"""

import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_METRICS_PER_BATCH, MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from rlkit.config.keys import as_plain_data, flatten
from rlkit.config.rules import spell
from rlkit.config.saved import saved_config
from rlkit.tracking.layout_picture import draw_layout
from rlkit.tracking.mlflow_store import log_policy, open_experiment
from rlkit.tracking.record import end_time_ms, final_status
from rlkit.tracking.results import read_rows
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.tracking.store import Store, without_password
from rlkit.tracking.tracker import DELETED, RETRYING

_POLL_S = 0.5
_NOT_IN_A_NAME = re.compile(r"[^\w./ -]")


class Writer:
    """Each `sync` sends whatever MLflow does not have yet, so a failed one is simply repeated."""

    def __init__(self, store: Store, files: RunDir, revives: bool = True) -> None:
        self._store, self._files, self._revives = store, files, revives
        self._record: dict[str, Any] = {"started_ms": end_time_ms(files), "tags": {}} | read_json(
            files.record
        )
        self._config = saved_config(files.path) if files.config.exists() else None
        """None for a sweep, whose record has its name and params."""
        self._client: MlflowClient | None = None
        self._run_id = ""
        self._sent_step = 0
        self._bytes_sent = 0
        self._tags_sent: dict[str, str] = {}
        self._files_sent: set[Path] = set()

    def sync(self, status: str | None = None) -> None:
        # After a failure, ask again what the store has: the failed call may have got through.
        client, self._client = self._client or self._attach(), None
        self._send_new_tags(client)
        for metrics, position in self._unsent_rows():
            client.log_batch(self._run_id, metrics=metrics)
            self._bytes_sent = position
        # Last, and never in the way of the status: files go to another store, which may be down.
        try:
            self._log_new_files(client)
            if status == "FINISHED":
                self._log_model(client)
        finally:
            if status is not None:
                client.set_terminated(self._run_id, status, end_time_ms(self._files))
        self._client = client

    def _open_run(self) -> tuple[MlflowClient, Run]:
        """Find this directory's run in the store, or create it."""
        config, files, record = self._config, self._files, self._record
        experiment = config.tracking.experiment if config else record["experiment"]
        client, experiment_id = open_experiment(self._store, experiment)
        uri = without_password(self._store.uri)
        with FileLock(files.path / ".link.lock"):  # a sweep's jobs all want their parent at once
            if run := self._linked_run(client, uri):
                return client, run
            name, tags = record.get("run_name"), {}
            if config:
                name = config.tracking.run_name or name or f"{config.env.id} seed={config.seed}"
            if (
                "sweep" in record
                and (sweep := RunDir(files.path / record["sweep"])).record.exists()
            ):
                tags[MLFLOW_PARENT_RUN_ID] = Writer(self._store, sweep)._open_run()[1].info.run_id
            run = client.create_run(experiment_id, record["started_ms"], tags, name)
            write_json(files.mlflow_link, {"uri": uri, "run_id": run.info.run_id})
        return client, run

    def _attach(self) -> MlflowClient:
        config = self._config
        client, run = self._open_run()
        self._run_id, self._bytes_sent, self._tags_sent = run.info.run_id, 0, {}
        self._sent_step = int(run.data.metrics.get("timesteps_total", 0))
        values = flatten(as_plain_data(config)) if config else self._record["params"]
        params = [
            Param(_NOT_IN_A_NAME.sub("_", key), spell(value)[:MAX_PARAM_VAL_LENGTH])
            for key, value in values.items()
            if _NOT_IN_A_NAME.sub("_", key) not in run.data.params
        ]
        client.log_batch(self._run_id, params=params)
        client.update_run(self._run_id, "RUNNING")
        return client

    def _send_new_tags(self, client: MlflowClient) -> None:
        tags = read_json(self._files.record).get("tags", {}) | {"run_dir": str(self._files.path)}
        if new := tags.items() - self._tags_sent.items():
            client.log_batch(self._run_id, tags=[RunTag(k, x[:MAX_TAG_VAL_LENGTH]) for k, x in new])
            self._tags_sent = tags

    def _log_new_files(self, client: MlflowClient) -> None:
        files = self._files
        if files.layout.exists() and not files.layout_picture.exists():
            # Drawn here, so that training does not wait for the plotting library.
            draw_layout(read_json(files.layout), files.layout_picture)
        for path in files.artifacts:
            if path not in self._files_sent and path.exists():
                client.log_artifact(self._run_id, str(path))
                self._files_sent.add(path)

    def _log_model(self, client: MlflowClient) -> None:
        files = self._files
        if self._config and self._config.tracking.log_model:
            newest = [files.best_checkpoint, *files.numbered_checkpoints()][-1]
            if client.get_run(self._run_id).data.tags.get("policy_of") != newest.name:
                uri = log_policy(self._store, self._run_id, files.config, newest)
                client.set_tag(self._run_id, "policy_uri", uri)
                client.set_tag(self._run_id, "policy_of", newest.name)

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
        if run.info.lifecycle_stage != "active" and not self._revives:
            os._exit(DELETED)
        return run if run.info.lifecycle_stage == "active" else None

    def _unsent_rows(self) -> Iterator[tuple[list[Metric], int]]:
        """Whole rows of result.jsonl, a request's worth at a time, and the position after them."""
        metrics: list[Metric] = []
        position = self._bytes_sent
        for row, end in read_rows(self._files.results, position):
            if metrics and len(metrics) + len(row) > MAX_METRICS_PER_BATCH:
                yield metrics, position
                metrics = []
            position = end
            # A resumed run repeats the steps since its checkpoint. Each keeps one point.
            if (step := int(row["timesteps_total"])) > self._sent_step:
                when_ms = self._record["started_ms"] + int(1000 * row["time/total_s"])
                metrics += [Metric(name, float(x), when_ms, step) for name, x in row.items()]
        if metrics:
            yield metrics, position


def main() -> None:
    # Schedulers signal every process of a job. This one ends when its input does.
    for number in (signal.SIGTERM, signal.SIGINT):  # on Windows, Ctrl-C reaches it too
        signal.signal(number, signal.SIG_IGN)
    store, files = Store(sys.stdin.buffer.readline().decode().strip()), RunDir(sys.argv[1])
    # The helper of a run that was killed may still be at work when the run is resumed.
    with FileLock(files.path / ".tracking.lock"), ThreadPoolExecutor(1) as pool:
        writer = Writer(store, files, revives="--revive" in sys.argv)
        ending, pause = pool.submit(sys.stdin.readline), 0.0
        while not wait([ending], pause).done:
            try:
                writer.sync()
                pause = _POLL_S
            except Exception:
                why = traceback.format_exc(limit=0)
                print(f"{time.ctime()}, {RETRYING}: {why}", file=sys.stderr, flush=True)
                pause = min(2 * pause + _POLL_S, 30)
        status = ending.result().strip()
        # Without a status, this helper may have outlived a resumed run that has since ended.
        writer.sync(status or final_status(files))
    os._exit(0)  # everything is committed, and unloading MLflow would keep the run waiting a second
