"""`command=plan`: say what a run would do. Training starts with the same step."""

from rlkit.job import Job
from rlkit.tracking.run_dir import RunDir
from rlkit.training.recorder import announce_plan, shareable


def show_plan(job: Job, files: RunDir) -> None:
    job.source.close()
    files.require_unused()
    files.describe(shareable(job.config), job.plan.as_plain_data())
    announce_plan(job, quiet=False)
