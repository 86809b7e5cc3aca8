"""Finds a job's directory by what the job sets.

Hydra numbers a sweep's jobs, so one more value of a key gives most of them another's number.
"""

import time
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from rlkit.checkpoints.run_config import run_config
from rlkit.config.saved import INCIDENTAL, NOT_OF_TRAINING, comparable, differences, repeated
from rlkit.config.schema import Config
from rlkit.config.secrets import has_hidden_secret
from rlkit.errors import ConfigError
from rlkit.messages import logger
from rlkit.tracking.record import final_status, was_pruned
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.sweep import SweepMember, jobs_of

_NOT_OF_THE_JOB = "command", "resume"


def directory_for(member: SweepMember, config: Config, offered: Path) -> RunDir:
    """Return where this job ran before, or else a free place. Its budget may have changed since."""
    wanted = comparable(config)
    matches: dict[RunDir, int] = {}
    namesake = None
    for files in jobs_of(member.sweep):
        if (saved := _settings(files)) is None:
            continue
        changed = [k for k in wanted | saved if saved.get(k) != wanted.get(k)]
        changed = [key for key in changed if key not in _NOT_OF_THE_JOB]
        record = read_json(files.record)
        if _is_same_job(member, record, changed, config.resume):
            matches[files] = len(changed)
        elif record.get("run_name") == member.name:
            namesake = files
    if matches:
        return min(matches, key=matches.__getitem__)
    if namesake:
        changes = differences(run_config(namesake.path), config, NOT_OF_TRAINING)
        listed = "; ".join(f"{key}: {change}" for key, change in changes.items())
        logger.info(f"{member.name} is a new run, since it is not {namesake.path}: {listed}.")
    return free_directory(member, offered)


def free_directory(member: SweepMember, offered: Path) -> RunDir:
    """Return an unused directory. One in which this same job was refused counts as unused."""
    others = (offered.with_name(f"{offered.name}_{number}") for number in count(2))
    for files in map(RunDir, chain([offered], others)):
        params = read_json(files.record).get("params", member.params)
        if not (files.config.exists() or files.holds_a_run) and params == member.params:
            return files
    raise AssertionError("there is no end to the names")


def wait_until_free(files: RunDir) -> None:
    """Killing a sweep can leave its jobs alive."""
    if files.is_in_use:
        logger.info(f"another process is training in {files.path}. Waiting for it.")
        while files.is_in_use:
            time.sleep(0.5)


def work_left(member: SweepMember, files: RunDir, config: Config) -> Config | None:
    """Return the config that starts or resumes the job, or None if it has finished."""
    wait_until_free(files)
    if not (files.plan.exists() and files.config.exists()):
        return config
    saved = run_config(files.path)
    if differences(saved, config, NOT_OF_TRAINING):  # another's, which the Trainer will refuse
        return config
    has_ended = files.holds_a_run and final_status(files) == "FINISHED"
    if has_ended and (was_pruned(files) or not differences(saved, config, INCIDENTAL)):
        member.join(files, config.tracking.experiment)
        print(f"Skipped, since it has finished: {files.path}", flush=True)
        return None
    return repeated(saved, config, files.path)


def _is_same_job(
    member: SweepMember, record: dict[str, Any], changed: list[str], source: str | None
) -> bool:
    if record.get("tags", {}).get("forked_from") != (source and str(Path(source).resolve())):
        return False
    # Two jobs can differ in nothing but their presets' budgets, or in a secret.
    varying = member.command.varying
    has_secret = any(map(has_hidden_secret, varying.values()))
    if (changed or has_secret) and member.is_named_apart(record.get("params", {})):
        return False
    return not any(_makes_another_job(key, varying) for key in changed)


def _makes_another_job(key: str, varying: dict[str, str]) -> bool:
    is_varied = any(f"{a}.".startswith(f"{b}.") for k in varying for a, b in [(k, key), (key, k)])
    return is_varied or not key.startswith(NOT_OF_TRAINING)


def _settings(files: RunDir) -> dict[str, Any] | None:
    try:
        return _read_settings(files.path, files.config.stat().st_mtime_ns)
    except (OSError, ConfigError):
        return None


@lru_cache(maxsize=10_000)
def _read_settings(directory: Path, written_at: int) -> dict[str, Any]:
    return comparable(run_config(directory))
