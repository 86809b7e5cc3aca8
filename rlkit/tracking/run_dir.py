"""The files that a run leaves."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rlkit.atomic import DiskError, write_atomically
from rlkit.config.saved import CONFIG_FILE
from rlkit.errors import ConfigError


class RunDir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.config = self.path / CONFIG_FILE
        self.plan = self.path / "plan.json"
        self.results = self.path / "result.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.record = self.path / "run.json"
        """The start time, tags and end status, so that MLflow can be told of them later."""
        self.layout = self.path / "batch_layout.json"
        self.layout_picture = self.path / "batch_layout.png"
        self.sweep, self.best_trial = self.path / "sweep.json", self.path / "best.yaml"
        self.report_page, self.report_table = self.path / "report.html", self.path / "report.csv"
        self.mlflow_link = self.path / "mlflow.json"
        self.tracking_log = self.path / "tracking.log"

    @property
    def artifacts(self) -> list[Path]:
        """The files that go to MLflow, where they exist."""
        reports = self.report_page, self.report_table, self.best_trial
        return [self.plan, self.config, self.layout_picture, *reports]

    def numbered_checkpoints(self) -> list[Path]:
        """Oldest first."""
        paths = self.checkpoints.glob("iteration_*.pt")
        return sorted(paths, key=lambda path: (len(path.name), path.name))

    def require_unused(self) -> None:
        if self.results.exists() and self.results.stat().st_size:
            raise ConfigError(
                f"{self.path} already holds a run. Go on with it by resume={self.path}, or choose "
                "another hydra.run.dir."
            )
        if self.config.exists() and not self.plan.exists():
            raise ConfigError(
                f"{self.config} was not written by rlkit, and would be overwritten. Choose "
                "another hydra.run.dir."
            )

    @contextmanager
    def locked(self, wait_s: float = 0) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".run.lock")
        try:
            lock.acquire(timeout=wait_s)
        except Timeout:
            raise ConfigError(
                f"Another process is training in {self.path}. Stop it first."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def describe(self, config: dict[str, Any], plan: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.plan, plan)
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text.encode())

    def append_result(self, metrics: dict[str, float]) -> None:
        try:
            with self.results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(metrics, allow_nan=False) + "\n")
        except OSError as error:
            raise DiskError(self.results, error) from None

    def sync_results(self) -> None:
        with self.results.open("ab") as file:
            os.fsync(file.fileno())

    def keep_results(self, iterations: int) -> int:
        """Cut off the rows after a checkpoint, and return the last iteration that is left."""
        with self.results.open("a+b") as file:
            file.seek(0)
            end = last = 0
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)["iteration"] > iterations:
                    break
                end, last = end + len(line), json.loads(line)["iteration"]
            file.truncate(end)
        return last

    def read_results(self) -> list[dict[str, float]]:
        """The whole rows: the last line may be torn, or still being written."""
        *lines, _ = self.results.read_bytes().split(b"\n") if self.results.exists() else [b""]
        return list(map(json.loads, lines))


def find_runs(directory: Path) -> list[RunDir]:
    """The runs and sweeps at or below a directory."""
    found = [RunDir(record.parent) for record in sorted(directory.rglob("run.json"))]
    found = [files for files in found if files.plan.exists() or files.sweep.exists()]
    if not found:
        raise ConfigError(f"runs={directory}: there is no rlkit run in it.")
    return found


def remove_if_unused(directory: Path) -> None:
    """Hydra makes a directory for every command, also for those that write nothing."""
    if directory != Path.cwd():
        with suppress(OSError):
            directory.rmdir()


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2, default=repr) + "\n").encode())
