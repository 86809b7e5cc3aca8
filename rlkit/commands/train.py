"""`command=train`: a whole run, from its directory to its end status."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlkit.commands.plan import announce_plan, shareable_config
from rlkit.job import Job
from rlkit.runtime.console import warn
from rlkit.runtime.interrupts import Interrupts
from rlkit.runtime.run_dir import RunDir
from rlkit.runtime.tracking import Status, Tracker
from rlkit.runtime.tracking_store import Store, without_password

if TYPE_CHECKING:
    from rlkit.training import Trained


@dataclass(frozen=True)
class Finished:
    trained: "Trained"
    mlflow_run_id: str | None


def run_training(job: Job, run_dir: RunDir) -> Finished:
    config, paths = job.config, job.plan.paths
    store = Store.locate(config.tracking.uri) if config.tracking.enabled else None
    announce_plan(job, run_dir, config.quiet)
    tags = {"device": paths.device, "learner": paths.learner}
    tracker = store and Tracker(store, run_dir, shareable_config(job), tags)
    status: Status = "FAILED"
    try:
        # Imported only now, so that torch and MLflow load side by side.
        from rlkit.training import train_job

        with Interrupts() as interrupts:
            trained = train_job(job, run_dir, shareable_config(job), interrupts)
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        tracked = tracker and tracker.close(status)
        if not config.quiet:
            print(f"Results: {run_dir.path}")
        if store and tracked and tracked.problem:
            warn(
                f"Warning: MLflow at {without_password(store.uri)} does not have all of this run: "
                f"{tracked.problem}. Every metric is in {run_dir.results}."
            )
        elif store and not config.quiet:
            print(f"MLflow UI: {store.how_to_open()}", flush=True)
    return Finished(trained, tracked.run_id if tracked else None)
