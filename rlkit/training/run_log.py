"""Where a run's `data.record` goes, which its directory remembers for a resume."""

from itertools import chain, count
from pathlib import Path
from typing import Any

from rlkit.checkpoints.run_config import run_config
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.logs.writer import ResumableWriter, new_prefix, require_new
from rlkit.messages import logger
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.tracking.sweep import SweepMember, record_path
from rlkit.training.recorder import is_resumed_in_place


class RunLog:
    """A run's recording. A sweep's job or a fork has its own, of the steps that it takes itself."""

    def __init__(
        self, config: Config, env: EnvInfo, files: RunDir, member: SweepMember | None
    ) -> None:
        """It only reads, and refuses a new recording whose name is taken."""
        self._config, self._env, self._files, asked = config, env, files, config.data.record
        is_in_place = is_resumed_in_place(config, files)
        noted = read_json(files.recording) if is_in_place else {}
        if is_a_copy := self._is_anothers(noted):
            noted = {}
        self._prefix = str(noted.get("prefix") or new_prefix())
        earlier = self._earlier = files.path / noted["path"] if noted else None
        self._path: Path | None = None
        if not asked:
            return
        name, source = Path(asked).name, config.resume
        self._path = record_path(asked, files, member)
        is_a_fork = is_a_copy or bool(source and not is_in_place)
        if earlier and (noted["asked"], earlier.name) == (asked, name):
            if earlier.exists() or earlier.is_relative_to(files.path):
                self._path = earlier
        elif source and not noted and asked == run_config(source).data.record:
            # That file is the original's, or an earlier release's, which cannot be cut back.
            if is_a_fork or self._path.exists():
                self._path = _unused(files.path / name)
        elif is_a_fork or not source:
            require_new(self._path)

    def claim(self) -> None:
        """Note a new recording, as soon as the directory is the run's."""
        if self._earlier is None:
            self._note()

    def open(self, state: dict[str, Any] | None) -> ResumableWriter | None:
        """Return the writer, with its files as they were at the checkpoint that has this state."""
        if self._earlier and self._earlier != self._path and self._earlier.exists():
            self._writer_at(self._earlier, state).close()
        self._note()
        if self._path is None:
            return None
        if self._path != Path(str(self._config.data.record)).absolute():
            logger.info(f"this run's steps are recorded in {self._path}.")
        return self._writer_at(self._path, state)

    def _writer_at(self, path: Path, state: dict[str, Any] | None) -> ResumableWriter:
        propensities = "sampled" if self._config.sampler.noise_steps == 1 else "none"
        writer = ResumableWriter(path, self._env, propensities, prefix=self._prefix)
        try:
            writer.load_state_dict(state)
        except BaseException:
            writer.close()
            raise
        return writer

    def _note(self) -> None:
        files, path = self._files, self._path
        if path is None:
            files.recording.unlink(missing_ok=True)
            return
        where = path.relative_to(files.path) if path.is_relative_to(files.path) else path
        noted = {"asked": self._config.data.record, "path": str(where), "prefix": self._prefix}
        write_json(files.recording, noted | {"run": str(files.path)})

    def _is_anothers(self, noted: dict[str, Any]) -> bool:
        """Return whether the directory is a copy of a run that still has this file outside it."""
        if not noted or not Path(noted["path"]).is_absolute():
            return False
        original = RunDir(noted["run"])
        return original.path != self._files.path and read_json(original.recording) == noted


def _unused(path: Path) -> Path:
    others = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
    return next(each for each in chain([path], others) if not each.exists())
