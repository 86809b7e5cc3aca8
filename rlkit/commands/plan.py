"""`command=plan`: say what a run would do. Training starts with the same step."""

from dataclasses import replace
from typing import Any

from rlkit.config.keys import as_plain_data
from rlkit.errors import warn
from rlkit.job import Job
from rlkit.planning.text import describe_plan
from rlkit.runtime.run_dir import RunDir
from rlkit.runtime.tracking_store import without_password


def shareable_config(job: Job) -> dict[str, Any]:
    """The config as it is saved and logged."""
    config = as_plain_data(replace(job.config, resume=None))
    if uri := job.config.tracking.uri:
        config["tracking"]["uri"] = without_password(uri)
    return config


def announce_plan(job: Job, quiet: bool) -> None:
    if not quiet:
        print(describe_plan(job.plan, job.config.env.id), flush=True)
    for notice in job.plan.notices:
        warn(f"Notice: {notice}")
    for warning in job.registry.warnings():
        warn(f"Warning: {warning}")


def show_plan(job: Job, files: RunDir) -> None:
    files.require_unused()
    files.describe(shareable_config(job), job.plan.as_plain_data())
    announce_plan(job, quiet=False)
