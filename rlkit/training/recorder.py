"""The recorder, which describes a run in its directory, in MLflow and on the console."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlkit.checkpoints.run_config import run_config
from rlkit.config.command_line import command_line
from rlkit.config.keys import DEFAULTS, as_plain_data
from rlkit.config.saved import NOT_OF_TRAINING, differences
from rlkit.config.schema import Config
from rlkit.config.secrets import message_without_secrets, without_password, without_secrets
from rlkit.config.signatures import sign
from rlkit.config.trust import all_risky_settings
from rlkit.errors import ConfigError, RlkitError, did_you_mean
from rlkit.job import Job
from rlkit.messages import logger
from rlkit.planning.budget import Progress
from rlkit.planning.logs import ESTIMATE
from rlkit.planning.plan import Plan
from rlkit.planning.text import backend_lines, describe_plan, describe_sizes
from rlkit.tracking.naming import name_for
from rlkit.tracking.provenance import CODE, FIRST, Provenance, changes, read_provenance
from rlkit.tracking.record import (
    DIAGNOSIS,
    MODEL_PROBLEMS,
    Status,
    add_tags,
    final_status,
    record_end,
    record_start,
)
from rlkit.tracking.results import Row
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.tracking.store import Store, trust_store_of
from rlkit.tracking.sweep import SweepMember, jobs_of, may_write
from rlkit.tracking.tracker import Tracker
from rlkit.tracking.verdicts import curves_for, last_word, verdicts_on


def shareable(config: Config) -> dict[str, Any]:
    """Return the config to save. The store's password is kept nowhere, not even in the vault."""
    plain = as_plain_data(replace(config, resume=None, trust_code=False))
    if uri := config.tracking.uri:
        plain["tracking"]["uri"] = without_password(uri)
    return plain


def is_resumed_in_place(config: Config, files: RunDir) -> bool:
    return config.resume is not None and RunDir(config.resume).path == files.path


def announce_plan(job: Job, quiet: bool) -> None:
    if not quiet:
        print(message_without_secrets(describe_plan(job.plan, job.config.subject)), flush=True)
    for notice in job.plan.notices:
        logger.info(notice)
    for warning in job.warnings:
        logger.warning(warning)


class Recorder:
    """Records a run in its directory, on the console and in MLflow.

    It holds the directory's lock until `end`. A resumed run is left alone until `resume`.
    """

    def __init__(self, job: Job, files: RunDir, member: SweepMember | None) -> None:
        self._job, self._files, self._member = job, files, member
        tracking = job.config.tracking
        if job.config.trust_code and tracking.enabled and files.mlflow_link.exists():
            trust_store_of(files)
        self._store = Store.locate(tracking.uri, files) if tracking.enabled else None
        self._tracker: Tracker | None = None
        self._has_started = False
        self._warned_of: set[str] = set()
        self._logged: set[str] = set()
        self._lock = ExitStack()
        self._tags: dict[str, str] = {}
        self._curves = curves_for(job.config, job.plan.as_plain_data())
        self._copies: list[Path] = []
        """What a fork has taken from its source."""

    def begin(self) -> None:
        job, files = self._job, self._files
        self._lock.enter_context(files.locked())
        if not is_resumed_in_place(job.config, files):
            files.require_unused()
            if job.config.resume:
                files.copy_run(source := RunDir(job.config.resume), self._copies)
                self._tags["forked_from"] = str(source.path)
        sign(files.path, all_risky_settings(job.config))
        announce_plan(job, job.config.quiet)
        if job.config.resume is None:
            self._describe()
            self._start()
        if "torch" not in sys.modules:
            self._say("Loading torch.")

    def resume(self, iterations: int, last_row: Row | None, reached: str | None) -> None:
        """Called once the checkpoint has loaded. `last_row` is one that may not be on disk.

        `reached` is the stop key, if any, that leaves nothing to train.
        """
        files, config = self._files, self._job.config
        saved = run_config(files.path)
        if not iterations and files.holds_a_run and final_status(files) == "FINISHED":
            raise ConfigError(
                f"resume={config.resume}: the run finished, and its checkpoints are gone. Restore "
                "one, or start a new run."
            )
        if reached and (idle := differences(saved, config, NOT_OF_TRAINING)):
            raise ConfigError(
                f"The run has reached {reached}, so nothing would train with these changes"
                f"{_listed(idle).replace(';', ':', 1)}. Raise {reached}, or leave them out."
            )
        if files.keep_results(iterations) < iterations and last_row:
            files.append_result(last_row)
        list(verdicts_on(files.read_results(), self._curves))  # those have been given
        if reached:  # it goes on saying how it was trained
            kept = shareable(replace(saved, tracking=config.tracking))
            files.describe(kept, read_json(files.plan) or self._job.plan.as_plain_data())
        else:
            self._describe()
        listed = _listed(differences(saved, config, ("tracking.uri",)))
        self._start(f"after iteration {iterations}{listed}")
        self._say(f"Resuming after iteration {iterations}{listed}.")

    def complete_plan(self, plan: Plan) -> None:
        """Record what is known once the networks have been built."""
        self._job = replace(self._job, plan=plan)
        self._say(message_without_secrets(describe_sizes(plan)))
        if self._job.config.resume is None:
            write_json(self._files.plan, without_secrets(plan.as_plain_data()))

    def note_origins(self, origins: dict[str, str]) -> None:
        """Record the source of each policy's starting weights, if it has any."""
        tags = {
            "init_from" + (f".{name}" if len(self._job.policies) > 1 else ""): at
            for name, at in origins.items()
        }
        if tags:
            add_tags(self._files, tags)

    def correct_plan(self, plan: Plan) -> None:
        """Record the backends that the steps have turned out to have."""
        self._files.describe(shareable(self._job.config), plan.as_plain_data())
        add_tags(self._files, {"learner": plan.paths.learner})
        if not plan.paths.expects_a_recording:  # or else there has been a notice
            self._say(backend_lines(plan))

    def add_row(self, metrics: Row) -> None:
        self._files.append_result(metrics)
        if self._tracker and (trouble := self._tracker.first_trouble()):
            logger.warning(f"{trouble} Training goes on, and so do the attempts.")
        self._logged.update(metrics)
        self._check_best_by()
        for _, verdict in verdicts_on([metrics], self._curves):
            logger.warning(verdict.text)

    def falls_due(self, metrics: Row) -> bool:
        """Return whether this is the first row at which the run has had the time to learn."""
        return any(not run.has_had_time and run.is_time_at(metrics) for run in self._curves)

    def note_diagnoses(self, said: Mapping[str, str]) -> None:
        """Keep what was said about the env, for `command=diagnose`."""
        tags = {DIAGNOSIS + topic: text for topic, text in said.items()}
        if not tags.keys() <= self._warned_of:
            self._warned_of.update(tags)
            add_tags(self._files, tags)

    def show_sampling(self, steps: int, seconds: float) -> None:
        """Show progress within a first iteration that takes long."""
        plan = self._job.plan
        wanted = max(plan.steps_per_iteration, plan.sampling.batch_size)
        done = f"sampled {steps:,} of {wanted:,} steps"
        if plan.is_offline:
            done = f"made {steps:,} of {plan.steps_per_iteration:,} updates"
        self._say(f"The first iteration has {done} in {seconds:.0f} s.")

    def warn_if_past_the_schedule(self, progress: Progress) -> None:
        if self._job.plan.budget.has_decayed(self._job.config.optimizer.schedule, progress):
            self._warn_once(
                "schedule",
                "the run is past its budget, where optimizer.schedule has brought the learning "
                "rate to 0. To learn more, resume it with a larger budget.",
            )

    def reached(self, reason: str, progress: Progress) -> None:
        how = f"Reached {reason}" if reason.startswith("stop.") else f"Stopped ({reason})"
        unit = "update" if self._job.plan.is_offline else "step"
        self._say(f"{how} at {unit} {progress.timesteps:,}, after {progress.seconds:.1f} s.")
        add_tags(self._files, {"stop_reason": reason})
        for verdict in filter(None, (last_word(run, reason) for run in self._curves)):
            self._say(f"Advice: {verdict.text}")
        name = self._job.config.objective
        if self._logged and name not in self._logged and name != DEFAULTS.objective:
            logger.warning(f"objective={name} was never logged.{did_you_mean(name, self._logged)}")

    def mlflow_run_id(self) -> str | None:
        if self._tracker is not None and self._member is None:  # nobody asks a sweep's job for it
            self._tracker.wait_for_run()
        return read_json(self._files.mlflow_link).get("run_id")

    def end(self, status: Status) -> None:
        with self._lock:
            if not self._has_started:
                for copy in self._copies:  # so that the corrected command finds the place free
                    copy.unlink(missing_ok=True)
                return
            error = sys.exception() if status == "FAILED" else None
            record_end(self._files, status, why=None if error is None else _gist(error))
            if self._store and not self._tracker:  # whoever was following it may have ended first
                self._files.unsent.touch()
            self._say(f"Results: {(path := self._files.path)}")
            if problem := self._tracker and self._stop_tracking(self._tracker, status):
                sync = command_line(command="sync", runs=path)
                logger.warning(f"{problem} To send the rest: {sync}")
            elif self._store:
                self._say(f"MLflow UI: {self._store.how_to_open(self._files)}")
            if lacks := read_json(self._files.record).get("tags", {}).get(MODEL_PROBLEMS):
                logger.warning(f"the MLflow model loads only where its code is. {lacks}")

    def _stop_tracking(self, tracker: Tracker, status: Status) -> str | None:
        has_a_model = self._job.config.tracking.log_model  # whose problems are told at once
        if has_a_model or not (self._member and self._member.leaves_tracking_to_the_sweep):
            return tracker.close(status)
        tracker.leave(status)
        return None

    def _check_best_by(self) -> None:
        name, logged = self._job.plan.best_by, self._logged
        signs = {family: f"{family}/return_mean" for family in ("evaluation", "episode")}
        signs["estimate"] = ESTIMATE
        is_overdue = next((signs[x] for x in signs if x in name.split("/")), "loss/value") in logged
        if is_overdue and name not in logged and "best_by" not in self._warned_of:
            self._warn_once(
                "best_by",
                f"checkpoints.best_by={name} has not been logged, and until it is there is no "
                f"best.pt and stop.patience does not count.{did_you_mean(name, logged)}",
            )

    def _describe(self) -> None:
        self._files.describe(shareable(self._job.config), self._job.plan.as_plain_data())

    def _start(self, resumption: str | None = None) -> None:
        job, files, paths = self._job, self._files, self._job.plan.paths
        tags = {"seed": str(job.config.seed), "device": paths.device, "learner": paths.learner}
        about = {"run_name": name_for(job.config, job.named)}
        if self._member:
            about = self._member.join(files, job.config.tracking.experiment)
        weights = [job.config.init_from, *(p.spec.checkpoint for p in job.policies.values())]
        inputs = [path for path in weights if path]
        provenance = Provenance(self._command(), job.config.plugins, paths.device, inputs)
        at_start = read_provenance(files) if resumption else {}
        if not at_start:  # a resumed run's tags go on saying what started it
            tags |= provenance.tags()
        name = record_start(files, tags | self._tags, about, resumption)
        self._has_started = True
        provenance.save(files, name if name and at_start else FIRST)
        if self._member and not at_start:
            self._compare_with_the_sweep(self._member.sweep, provenance)
        if at_start and (changed := changes(at_start, provenance.facts, CODE)):
            logger.info(f"the code is not what started this run: {'; '.join(changed)}.")
        if self._store and not may_write(self._store, self._member):
            trust_store_of(files, self._store.uri)
            files.unsent.touch()  # for the sweep's process, or the next command that looks at runs
        elif self._store:
            owner = self._member.sweep if self._member else None
            self._tracker = Tracker(self._store, files, owner, say=self._say)

    def _compare_with_the_sweep(self, sweep: RunDir, provenance: Provenance) -> None:
        for job in jobs_of(sweep):
            if job.path != self._files.path and (first := read_provenance(job)):
                if changed := changes(first, provenance.facts, CODE):
                    logger.info(f"the code is not what trained {job.path}: {'; '.join(changed)}.")
                return

    def _command(self) -> list[str]:
        if self._member:
            return ["rlkit", *self._member.command.flags, *self._member.arguments]
        program, *arguments = sys.orig_argv or ["python"]
        return [Path(program).name, *arguments]

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            logger.warning(message)

    def _say(self, line: str) -> None:
        if not self._job.config.quiet:
            print(line, flush=True)


def _gist(error: BaseException) -> str:
    kind = "" if isinstance(error, RlkitError) else f"{type(error).__name__}: "
    return message_without_secrets(f"{kind}{error}")


def _listed(changes: dict[str, str]) -> str:
    return "".join(f"; {key}: {change}" for key, change in changes.items())
