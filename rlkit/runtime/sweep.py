"""A sweep's directory is recorded like a run's, and is the parent of its jobs in MLflow."""

import shlex
from dataclasses import dataclass

from filelock import FileLock

from rlkit.errors import warn
from rlkit.runtime.record import record_end, record_start, status_after
from rlkit.runtime.run_dir import RunDir, read_json
from rlkit.runtime.tracking import Tracker
from rlkit.runtime.tracking_store import Store


@dataclass(frozen=True)
class SweepMember:
    sweep: RunDir
    name: str
    """The job's values of the keys that vary."""

    def join(self, experiment: str) -> None:
        """The first job that trains starts the sweep's record, so a sweep of plans has none."""
        with FileLock(self.sweep.path / ".join.lock"):
            if read_json(self.sweep.record).get("status") == "RUNNING":
                return
            described = read_json(self.sweep.sweep)
            arguments = [*described["arguments"], *described["varying"].values()]
            about = {
                "experiment": experiment,
                "run_name": "sweep " + (" ".join(described["varying"]) or self.sweep.path.name),
                "params": {
                    key.lstrip("+~"): v for key, _, v in (a.partition("=") for a in arguments)
                },
            }
            record_start(self.sweep, {}, about)


def end_sweep(files: RunDir, uri: str | None, error: BaseException | None) -> None:
    if not files.record.exists():
        return
    status = "FINISHED" if error is None else status_after(error)
    record_end(files, status)
    if files.mlflow_link.exists() and (
        problem := Tracker(Store.locate(uri, files), files).close(status)
    ):
        warn(f"Warning: {problem}")
    print(
        f"To compare the runs: rlkit command=report {shlex.quote(f'runs={files.path}')}", flush=True
    )
