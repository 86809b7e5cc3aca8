"""A sweep, as Hydra's main process sees it and as its jobs do."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rlkit.config.parse import parse_config
from rlkit.errors import ConfigError, RlkitError, TrainingError, warn
from rlkit.interrupts import Interrupted
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.tracking.store import without_password
from rlkit.tracking.sweep import SweepMember, end_sweep, wait_for_jobs

_SAVING_S = 20


class JobFailedError(TrainingError):
    """A job of a sweep has failed, and has already said why."""


class SweepWatcher(Callback):
    """Tells the jobs what varies, and the command line where the sweep is."""

    started: ClassVar[list[tuple[RunDir, str | None]]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        arguments = list(config.hydra.overrides.task)
        params = config.hydra.sweeper.get("params") or {}
        parsed = OverridesParser.create().parse_overrides(
            [*(f"{key}={values}" for key, values in params.items()), *arguments]
        )
        varying = {
            o.key_or_group: without_password(str(o.input_line))
            for o in parsed
            if o.is_sweep_override()
        }
        files = RunDir(config.hydra.sweep.dir)
        files.path.mkdir(parents=True, exist_ok=True)
        described = {"arguments": list(map(without_password, arguments)), "varying": varying}
        write_json(files.sweep, described)
        self.started.append((files, config.tracking.uri))

        def interrupt(number: int, frame: object) -> None:
            # Parallel jobs got the signal too. The launcher would kill them before they had saved.
            signal.signal(number, signal.SIG_DFL)
            wait_for_jobs(files, _SAVING_S)
            raise Interrupted(number)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)


@contextmanager
def sweep_ending() -> Iterator[None]:
    """Around Hydra's main: if it ran a sweep, record how that ended."""
    error: BaseException | None = None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        if SweepWatcher.started:
            end_sweep(*SweepWatcher.started.pop(), error)


def membership(hydra: HydraConf) -> SweepMember:
    files = RunDir(Path(hydra.runtime.cwd, hydra.sweep.dir))
    varying = read_json(files.sweep).get("varying", {})
    own = [item for item in hydra.overrides.task if item.partition("=")[0].lstrip("+") in varying]
    name = " ".join(own).replace("\\", "")  # Hydra escapes the colon of module:Class
    return SweepMember(files, without_password(name) or f"job {hydra.job.num}", tuple(varying))


@contextmanager
def own_failure(member: SweepMember, hydra: HydraConf, tree: DictConfig) -> Iterator[None]:
    """Report a job's failure now: Hydra shows only a sweep's first, and ends it on `sys.exit`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error.__context__, Interrupted):  # the launcher's own way of ending the job
            raise
        name = f"Job {hydra.job.num} ({member.name})"
        if isinstance(error, RlkitError):
            warn(f"{name} failed: {error}")
        else:
            warn(f"{name} failed:")
            traceback.print_exc(file=sys.stderr)
        files = RunDir(hydra.runtime.output_dir)
        if tree.command == "train" and not files.record.exists():
            with suppress(ConfigError):  # the tracking keys may be the very mistake
                tracking = parse_config({"tracking": tree.tracking}).tracking
                member.record_refusal(files, tracking, hydra.overrides.task, str(error))
        raise JobFailedError(f"Not every job finished. The first to fail was {name}.") from None
