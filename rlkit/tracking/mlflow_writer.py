"""Copies one run into MLflow, without its secrets. For the helper process only."""

import re
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import yaml
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_METRICS_PER_BATCH, MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from rlkit.config.keys import as_plain_data, flatten
from rlkit.config.rules import spell
from rlkit.config.saved import saved_config
from rlkit.config.secrets import without_password, without_secrets
from rlkit.tracking.layout_picture import draw_layout
from rlkit.tracking.mlflow_model import log_policies
from rlkit.tracking.naming import code_of, name_for, settings_code, with_short_numbers
from rlkit.tracking.record import MODEL_PROBLEMS, add_tags, end_time_ms, is_running
from rlkit.tracking.results import read_rows
from rlkit.tracking.run_dir import RunDir, read_json, write_json, write_yaml
from rlkit.tracking.store import Store

_ONE_AT_A_TIME = Lock()
"""For matplotlib and MLflow's model logging, which keep global state."""
_NOT_IN_A_NAME = re.compile(r"[^\w./ -]")
_ARTIFACTS = "mlartifacts"
_SHOW_AS_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


class DeletedError(Exception):
    """The run was deleted in the store, and is to stay so."""


class Writer:
    """Uploads one run to MLflow.

    Each `sync` sends whatever MLflow does not have yet, so a failed one is simply repeated.
    """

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
        self._files_sent: dict[Path, int] = {}
        """When each had last been written. The plan is written again as the run learns more."""

    def sync(self, status: str | None = None) -> Iterator[str]:
        """Send what MLflow lacks, reporting progress at each point where it is safe to stop."""
        if self._client is None:
            yield "opening the store"
        # After a failure, ask again what the store has: the failed call may have got through.
        client, self._client = self._client or self._attach(is_live=status is None), None
        if status is not None:
            client.set_terminated(self._run_id, status, end_time_ms(self._files))
        self._send_new_tags(client)
        for metrics, position in self._unsent_rows():
            client.log_batch(self._run_id, metrics=metrics)
            self._bytes_sent = position
            yield f"sent up to step {metrics[-1].step:,}"
        # Last, since files go to another store, which may be down.
        yield from self._log_new_files(client)
        if status == "FINISHED" and self._config and self._config.tracking.log_model:
            yield "logging the model"
            try:
                self._log_model(client)
            finally:  # that has reopened the run, and ended it anew
                client.set_terminated(self._run_id, status, end_time_ms(self._files))
        self._client = client

    def _open_run(self) -> tuple[MlflowClient, Run]:
        """Find this directory's run in the store, or create it."""
        config, files, record = self._config, self._files, self._record
        experiment = config.tracking.experiment if config else record["experiment"]
        client, experiment_id = _open_experiment(self._store, experiment)
        uri = without_password(self._store.uri)
        with FileLock(files.path / ".link.lock"):  # a sweep's jobs all want their parent at once
            if run := self._linked_run(client, uri):
                return client, run
            name, tags = self._name(client, experiment_id)
            if sweep := self._sweep():
                tags[MLFLOW_PARENT_RUN_ID] = Writer(self._store, sweep)._open_run()[1].info.run_id
            run = client.create_run(experiment_id, record["started_ms"], tags, name)
            write_json(files.mlflow_link, {"uri": uri, "run_id": run.info.run_id})
        return client, run

    def _name(self, client: MlflowClient, experiment_id: str) -> tuple[str, dict[str, str]]:
        """Return a name that no run with other settings has, and the tags by which to see that."""
        config, record = self._config, self._record
        name = with_short_numbers(without_secrets(record.get("run_name") or ""))
        if config is None:
            settings = code_of(str(record["params"]))
        elif given := config.tracking.run_name:
            return without_secrets(f"{given} {name}" if "sweep" in record else given), {}
        else:
            name, settings = name or name_for(config, ()), settings_code(config)
        tags = {"name_code": code_of(name), "settings_code": settings}
        namesakes = f"tags.name_code = '{code_of(name)}' and tags.settings_code != '{settings}'"
        is_taken = client.search_runs([experiment_id], namesakes, max_results=1)
        return f"{name} #{settings}" if is_taken else name, tags

    def _sweep(self) -> RunDir | None:
        sweep = RunDir(self._files.path / self._record.get("sweep", ""))
        return sweep if "sweep" in self._record and sweep.record.exists() else None

    def _attach(self, is_live: bool) -> MlflowClient:
        config = self._config
        client, run = self._open_run()
        self._run_id, self._bytes_sent, self._tags_sent = run.info.run_id, 0, {}
        self._sent_step = int(run.data.metrics.get("timesteps_total", 0))
        values = flatten(as_plain_data(config)) if config else self._record["params"]
        values = values.get("presets", {}) | {k: x for k, x in values.items() if k != "presets"}
        params = [
            Param(_NOT_IN_A_NAME.sub("_", key), spell(value)[:MAX_PARAM_VAL_LENGTH])
            for key, value in without_secrets(values).items()
            if _NOT_IN_A_NAME.sub("_", key) not in run.data.params
        ]
        client.log_batch(self._run_id, params=params)
        if is_live:
            client.update_run(self._run_id, "RUNNING")
            if (sweep := self._sweep()) and is_running(sweep):  # it may be on its second command
                client.update_run(Writer(self._store, sweep)._open_run()[1].info.run_id, "RUNNING")
        return client

    def _send_new_tags(self, client: MlflowClient) -> None:
        tags = read_json(self._files.record).get("tags", {}) | {"run_dir": str(self._files.path)}
        if new := tags.items() - self._tags_sent.items():
            client.log_batch(
                self._run_id,
                tags=[RunTag(k, without_secrets(x)[:MAX_TAG_VAL_LENGTH]) for k, x in new],
            )
            self._tags_sent = tags

    def _log_new_files(self, client: MlflowClient) -> Iterator[str]:
        files = self._files
        if files.layout.exists() and not files.layout_picture.exists():
            with _ONE_AT_A_TIME:  # drawn here, so that training does not wait for matplotlib
                draw_layout(read_json(files.layout), files.layout_picture)
        for path in files.artifacts:
            if path.exists() and self._files_sent.get(path) != (at := path.stat().st_mtime_ns):
                with TemporaryDirectory() as directory:
                    _copy_without_secrets(path, copy := Path(directory, path.name))
                    client.log_artifact(self._run_id, str(copy))
                self._files_sent[path] = at
                yield f"sent {path.name}"

    def _log_model(self, client: MlflowClient) -> None:
        files = self._files
        newest = [files.best_checkpoint, *files.numbered_checkpoints()][-1]
        earlier = client.get_run(self._run_id).data.tags
        if earlier.get("policy_of") != newest.name:
            with _ONE_AT_A_TIME:
                tags = log_policies(self._store, self._run_id, newest) | {"policy_of": newest.name}
            if (problems := tags.pop(MODEL_PROBLEMS)) or MODEL_PROBLEMS in earlier:
                add_tags(files, {MODEL_PROBLEMS: problems})  # where the run finds it, to warn
                self._send_new_tags(client)
            client.log_batch(self._run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def _linked_run(self, client: MlflowClient, uri: str) -> Run | None:
        link = read_json(self._files.mlflow_link)
        if without_password(link.get("uri", "")) != uri:
            return None
        try:
            run = client.get_run(link["run_id"])
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if run.info.lifecycle_stage != "active" and not self._revives:
            raise DeletedError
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


def _copy_without_secrets(source: Path, destination: Path) -> None:
    if source.suffix == ".json":
        write_json(destination, without_secrets(read_json(source)))
    elif source.suffix == ".yaml":
        write_yaml(destination, without_secrets(yaml.safe_load(source.read_bytes())))
    else:
        shutil.copyfile(source, destination)


def _open_experiment(store: Store, experiment: str) -> tuple[MlflowClient, str]:
    """Return a client and the experiment's id, creating the experiment if needed."""
    path = store.sqlite_file
    if path is None:
        client = MlflowClient(store.uri)
        return client, _experiment_id(client, experiment, None)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _create_database(path)
        client = MlflowClient(store.uri)
        return client, _experiment_id(client, experiment, (path.parent / _ARTIFACTS).as_uri())


def _create_database(path: Path) -> None:
    """Creation takes seconds, and a file left half made would never open again."""
    with TemporaryDirectory(dir=path.parent, prefix=".new-mlflow-") as directory:
        fresh = Path(directory, path.name)
        # Closed first, since Windows does not rename a file that is open.
        SqlAlchemyStore(Store.at(fresh).uri, (path.parent / _ARTIFACTS).as_uri()).engine.dispose()
        fresh.replace(path)


def _experiment_id(client: MlflowClient, name: str, artifacts: str | None) -> str:
    # A deleted experiment keeps its name and takes no runs.
    for candidate in (name if number == 1 else f"{name}-{number}" for number in count(1)):
        found = client.get_experiment_by_name(candidate)
        if found is None:
            return client.create_experiment(candidate, artifacts, _SHOW_AS_TRAINING)
        if found.lifecycle_stage == "active":
            break
    assert found is not None
    return str(found.experiment_id)
