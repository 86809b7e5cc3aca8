"""`command=plan`: say what a run would do. Training starts with the same step."""

from typing import Any

from rlkit.config.keys import as_plain_data
from rlkit.job import Job
from rlkit.planning.text import describe_plan
from rlkit.runtime.console import warn
from rlkit.runtime.run_dir import RunDir
from rlkit.runtime.tracking_store import without_password


def shareable_config(job: Job) -> dict[str, Any]:
    """The config as it is saved and logged."""
    config = as_plain_data(job.config)
    if uri := job.config.tracking.uri:
        config["tracking"]["uri"] = without_password(uri)
    return config


def announce_plan(job: Job, run_dir: RunDir, quiet: bool = False) -> None:
    run_dir.create(shareable_config(job), job.plan.as_plain_data())
    if not quiet:
        print(describe_plan(job.plan, job.config.env.id), flush=True)
    for notice in job.plan.notices:
        warn(f"Notice: {notice}")
    for plugin, why in job.registry.broken.items():
        warn(f"Warning: plugin {plugin} failed to load, and this run goes on without it. {why}")
