"""A sweep, as Hydra's main process sees it and as its jobs do."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rlkit.atomic import write_atomically
from rlkit.config.parse import parse_config
from rlkit.config.secrets import argument_without_secrets, message_without_secrets
from rlkit.config.sweep_settings import check_swept_presets
from rlkit.errors import ConfigError, RlkitError, TrainingError
from rlkit.interrupts import Interrupted
from rlkit.messages import logger
from rlkit.sweeps.hydra_secrets import clean_file, leave_secrets_out_of_names, private_launch
from rlkit.sweeps.placement import free_directory
from rlkit.sweeps.processes import SAVING_S, adopt_workers
from rlkit.sweeps.search_settings import POPULATION_SWEEPER, SWEEPER
from rlkit.tracking.abandoned import settle
from rlkit.tracking.inbox import attending
from rlkit.tracking.record import is_running
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember, end_sweep, jobs_of, relaying, wait_for_jobs
from rlkit.tracking.sweep_command import SweepCommand, key_of


class JobFailedError(TrainingError):
    """A job of a sweep has failed, and has already said why."""


class SweepRefused(BaseException):
    """Carries a ConfigError past Hydra, which turns a callback's exceptions into warnings."""


class SweepWatcher(Callback):
    """Opens the sweep's directory for its jobs, and hides secrets. `sweep_ending` closes it."""

    ending: ClassVar[ExitStack] = ExitStack()

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        leave_secrets_out_of_names(config)

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        if subdir := config.hydra.output_subdir:
            for name in ("config.yaml", "hydra.yaml", "overrides.yaml"):
                clean_file(Path(config.hydra.runtime.output_dir, subdir, name))

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        # Hydra prints these if the job has failed.
        job_return.overrides = [*map(argument_without_secrets, job_return.overrides or ())]
        if isinstance(failure := job_return._return_value, JobFailedError):
            # Hydra keeps it until the sweep ends, and its traceback holds all that the job made.
            failure.__traceback__ = failure.__context__ = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            check_swept_presets(config)
        except ConfigError as error:
            raise SweepRefused(error) from None
        files = RunDir(config.hydra.sweep.dir)
        self.ending.enter_context(_open_sweep(files, _command_of(config), config.tracking.uri))
        leave_secrets_out_of_names(config)
        self.ending.enter_context(private_launch(config, files.path))
        launcher = config.hydra.launcher._target_
        if "joblib" in launcher:
            adopt_workers()
        elif "BasicLauncher" not in launcher:
            self.ending.enter_context(relaying(files, config.tracking.uri))

        def interrupt(number: int, frame: object) -> None:
            # Parallel jobs got the signal too. The launcher would kill them before they had saved.
            signal.signal(number, signal.SIG_DFL)
            wait_for_jobs(files, SAVING_S)
            raise Interrupted(number)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)


def sweep_ending() -> ExitStack:
    """Around Hydra's main: if it ran a sweep, record how that ended."""
    return SweepWatcher.ending


@contextmanager
def _open_sweep(files: RunDir, command: SweepCommand, uri: str | None) -> Iterator[None]:
    files.path.mkdir(parents=True, exist_ok=True)
    earlier = files.sweep.read_bytes() if files.sweep.exists() else None
    settle([files, *jobs_of(files)], files, uri)
    with attending(files):
        command.save(files)
        error: BaseException | None = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            if is_running(files):
                end_sweep(files, uri, error)
            elif earlier and files.record.exists():  # it started no run, so it is not the sweep's
                write_atomically(files.sweep, earlier)


def as_typed(arguments: Any) -> list[str]:
    """Reading Hydra's list of arguments would resolve an interpolation in one."""
    return cast(list[str], OmegaConf.to_container(arguments, resolve=False))


def _command_of(config: DictConfig) -> SweepCommand:
    hydra, arguments = config.hydra, as_typed(config.hydra.overrides.task)
    params = hydra.sweeper.get("params") or {}
    lines = [*(f"{key}={values}" for key, values in params.items()), *arguments]
    latest = {o.key_or_group: o for o in OverridesParser.create().parse_overrides(lines)}
    command = SweepCommand(
        arguments,
        {key: str(o.input_line) for key, o in latest.items() if o.is_sweep_override()},
        [
            a
            for a in as_typed(hydra.overrides.hydra)
            if key_of(a) not in ("hydra.mode", "hydra.sweep.dir")
        ],
        next((s.path for s in hydra.runtime.config_sources if s.provider == "command-line"), None),
    )
    if hydra.sweeper._target_ != SWEEPER:
        return replace(command, has_population=hydra.sweeper._target_ == POPULATION_SWEEPER)
    search: Any = OmegaConf.to_container(hydra.sweeper, resolve=True)
    del search["_target_"], search["params"]
    if isinstance(seeds := search.get("seeds"), list):
        command.varying["seed"] = f"seed={','.join(map(str, seeds))}"
    return replace(command, search=search)


def membership(hydra: HydraConf, tree: DictConfig) -> SweepMember:
    files = RunDir(Path(hydra.runtime.cwd, hydra.sweep.dir))
    clean_file(files.path / "multirun.yaml")
    command = SweepCommand.load(files)
    arguments = tuple(as_typed(hydra.overrides.task))
    is_named = OmegaConf.is_interpolation(tree.data, "record") or "data.record" in command.varying
    return SweepMember(files, command, int(hydra.job.num), arguments, names_its_record=is_named)


@contextmanager
def own_failure(member: SweepMember, hydra: HydraConf, tree: DictConfig) -> Iterator[None]:
    """Report a job's failure now: Hydra shows only a sweep's first, and ends it on `sys.exit`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error.__context__, Interrupted):  # the launcher's own way of ending the job
            raise
        name = f"Job {hydra.job.num} ({member.name})"
        why = message_without_secrets(str(error))
        if isinstance(error, RlkitError):
            logger.error(f"{name} failed: {why}")
        else:
            logger.error(f"{name} failed:")
            traceback.print_exc(file=sys.stderr)
        if tree.command in ("train", "rerun") and not member.runs:
            files = free_directory(member, Path(hydra.runtime.output_dir))
            with suppress(ConfigError):  # the tracking keys may be the very mistake
                tracking = parse_config({"tracking": tree.tracking}).tracking
                member.record_refusal(files, tracking, why)
        raise JobFailedError(f"Not every job finished. The first to fail was {name}.") from None
