"""`command=rerun`: train a run's config again, and say what is not as it was."""

from collections.abc import Iterator
from dataclasses import replace

from rlkit.checkpoints.calls import describe_calls
from rlkit.checkpoints.manager import newest_checkpoint
from rlkit.checkpoints.run_config import run_config
from rlkit.cli.train import train
from rlkit.config.saved import NOT_OF_TRAINING, differences, laid_over
from rlkit.config.schema import Config
from rlkit.config.trust import require_trust
from rlkit.errors import ConfigError
from rlkit.planning.budget import Budget
from rlkit.plugins.commands import Invocation
from rlkit.tracking.provenance import CODE, FIRST, changes, read_provenance
from rlkit.tracking.record import add_tags
from rlkit.tracking.results import Row
from rlkit.tracking.run_dir import RunDir, read_json


def rerun(invocation: Invocation) -> float | None:
    asked, named = invocation.config, invocation.keys
    if asked.checkpoint is None or asked.resume is not None:
        raise ConfigError("command=rerun needs checkpoint=RUN_DIR, and no resume.")
    source = RunDir(asked.checkpoint)
    saved = run_config(source.path)
    config = replace(laid_over(saved, asked, named), command="train", checkpoint=None)
    require_trust(config, asked, source.path)
    started: list[RunDir] = []

    def announce(files: RunDir) -> None:
        started.append(files)
        add_tags(files, {"rerun_of": str(source.path)})
        listed = "".join(f"\n  {line}" for line in _differences(source, saved, files, config))
        print(f"Differences from {source.path}:{listed or ' none.'}", flush=True)

    given = [key for key in named if key not in ("command", "checkpoint")]
    value = train(config, given, invocation.directory, invocation.sweep, announce)
    if started and not differences(saved, config, NOT_OF_TRAINING):
        print(_verdict(source.read_results(), started[0].read_results()))
    return value


def _differences(source: RunDir, saved: Config, files: RunDir, config: Config) -> Iterator[str]:
    for key, change in differences(saved, config).items():
        yield f"{key}: {change}"
    then, now = read_provenance(source), read_provenance(files)
    if then:
        yield from changes(then, now, [*CODE, "inputs", "hardware"])
        if then.get("directory") != now["directory"]:
            yield f"working directory: {then.get('directory')} -> {now['directory']}"
        if then.get("git", {}).get("diff") not in (None, "", now["git"].get("diff")):
            yield f"its uncommitted changes are in {source.provenance / FIRST}.diff"
    else:
        yield "its code, packages and machine were not recorded"
    yield from _calls_of(source)
    schedules = {str(saved.optimizer.schedule), str(saved.algorithm.entropy_schedule)}
    if Budget.of(saved.stop).is_timed and schedules & {"linear", "cosine"}:
        yield "its schedules follow stop.seconds, and so the machine's speed"
    old, new = (read_json(each.record).get("tags", {}) for each in (source, files))
    for tag, what in old.items():
        if tag in ("device", "learner") and what != new.get(tag):
            yield f"{tag} in use: {what} -> {new.get(tag)}"
        elif tag.startswith("resume.") or tag == "forked_from":
            yield f"it was not trained in one go ({tag}: {what})"


def _calls_of(source: RunDir) -> Iterator[str]:
    try:
        checkpoint = newest_checkpoint(source, to_resume=False)
    except ConfigError:  # a rerun needs no checkpoint
        yield "its checkpoints cannot be read, so any calls of its envs are not known"
        return
    if calls := checkpoint and describe_calls(checkpoint):
        yield f"its envs got calls, which only its callbacks make again: {calls}"


def _verdict(then: list[Row], now: list[Row]) -> str:
    for old, new in zip(then, now, strict=False):
        for name, value in old.items():
            if not name.startswith("time/") and new.get(name) != value:
                return (
                    f"The results first differ in iteration {old['iteration']}, where {name} was "
                    f"{value} and is {new.get(name, 'absent')}."
                )
    return f"The {min(len(then), len(now))} iterations that both have are identical, times apart."
