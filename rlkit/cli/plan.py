"""`command=plan`: say what a run would do. Training starts with the same step."""

from rlkit.config.signatures import sign
from rlkit.config.trust import all_risky_settings
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation
from rlkit.tracking.run_dir import RunDir
from rlkit.training.devices import job_on_the_faster_device, with_sizes
from rlkit.training.recorder import announce_plan, shareable


def show_plan(invocation: Invocation) -> None:
    config, named, files = invocation.config, invocation.keys, RunDir(invocation.directory)
    job = job_on_the_faster_device(config, named, probe_machine(config.device, config.num_learners))
    job.close()
    files.require_unused()
    job = with_sizes(job)
    files.describe(shareable(job.config), job.plan.as_plain_data())
    sign(files.path, all_risky_settings(job.config))
    announce_plan(job, quiet=False)
