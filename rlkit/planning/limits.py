"""The cores and memory that this process may use, which a container or a scheduler may limit."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return within_the_quota(cores)


def within_the_quota(cores: int) -> int:
    """Lower a number of cores to a container's share of the processor, which torch does not see."""
    quotas = [
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    # Threads that spin would use up a fraction of a core, and then all be stopped.
    limits = (int(quota) // int(period) for quota, period in quotas if quota.isdigit())
    return max(1, min([cores, *limits]))


def usable_memory() -> int:
    """Return the bytes that this process can have, if nothing else takes any."""
    groups = (
        x for name in ("max", "limit_in_bytes") for x in _settings("memory", f"memory.{name}")
    )
    limits = [psutil.virtual_memory().total, *(int(x) for (x,) in groups if x.isdigit())]
    if sys.platform == "linux":  # `ulimit -v` and `ulimit -d`, which others do not enforce
        own = (psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
        limits += [limit for limit in own if limit != psutil.RLIM_INFINITY]
    return int(min(*limits, _slurm_memory() or math.inf))


def _slurm_memory() -> int:
    """Slurm can enforce a limit by polling, with no control group. It writes 0 for no limit."""
    names = "MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"
    per_node, per_cpu, cpus = (int(os.environ.get(f"SLURM_{name}", 0)) for name in names)
    return 2**20 * (per_node or per_cpu * cpus)


def _settings(controller: str, *files: str) -> Iterator[list[str]]:
    """Yield the words in these files, for this process's control group and each one above it."""
    for line in _OWN_GROUPS.read_text("utf-8").splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 names none
            continue
        top, group = _GROUPS / controller if controllers else _GROUPS, PurePosixPath(name[1:])
        for paths in ([top / each / file for file in files] for each in (group, *group.parents)):
            if os.access(paths[0], os.R_OK):
                yield [word for path in paths for word in path.read_text("utf-8").split()]


@cache
def multiplies_bf16() -> bool:
    """Return whether the processor has instructions for products in bfloat16."""
    import llvmlite.binding as llvm  # which few plans need

    features = llvm.get_host_cpu_features()
    return any(features.get(name) for name in ("avx512bf16", "amx-bf16", "bf16"))
