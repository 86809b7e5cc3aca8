"""The checkpoint manager, which decides what is written, kept and resumed from."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlkit.atomic import remove_unless_open, writing
from rlkit.checkpoints.best import Best
from rlkit.checkpoints.blocks import damage_in, names_in, remove_blocks
from rlkit.checkpoints.format import DamagedCheckpointError, read_checkpoint, write_checkpoint
from rlkit.config.schema import CheckpointConfig
from rlkit.errors import ConfigError
from rlkit.messages import logger
from rlkit.planning.budget import Progress
from rlkit.tracking.run_dir import RunDir


def newest_checkpoint(files: RunDir, to_resume: bool) -> dict[str, Any] | None:
    """Return the newest intact checkpoint, or else the best, or None if the run has none.

    One that is `to_resume` needs its replay buffer too, and the later ones are set aside.
    """
    damaged: dict[Path, ConfigError] = {}
    bad_blocks: dict[Path, ConfigError] = {}
    best = [files.best_checkpoint] if files.best_checkpoint.exists() else []
    for path in [*reversed(files.numbered_checkpoints()), *best]:
        if path in best and bad_blocks:  # they may only have been left out of a copy
            break
        try:
            content = read_checkpoint(path)
        except DamagedCheckpointError as error:
            damaged[path] = error
            continue
        if to_resume and (lost := damage_in(content, files.replay)):
            damaged[path], bad_blocks = next(iter(lost.values())), bad_blocks | lost
            continue
        for why in damaged.values():
            logger.info(f"{why} Going on from {path.name}.")
        # A block too, since the run may make the same one again, and would take it for saved.
        for bad in filter(Path.exists, damaged | bad_blocks) if to_resume else ():
            bad.replace(bad.with_suffix(".damaged"))
        if path in best:
            logger.info(
                f"{files.path} has no other checkpoint, so this is best.pt, from iteration "
                f"{content['progress']['iterations']}. It holds no replay buffer."
            )
        return content
    if damaged:
        reasons = "\n".join(dict.fromkeys(map(str, damaged.values())))
        or_else = ", or start a new run from these weights with init_from" if bad_blocks else ""
        raise DamagedCheckpointError(
            f"{reasons}\nThere is no other. Restore one from a backup{or_else}."
        )
    return None


def open_checkpoint(path: Path, key: str) -> tuple[dict[str, Any], Path | None]:
    """Open a file, or a run directory's newest checkpoint.

    Also return the run directory, if any.
    """
    path = path.resolve()
    if path.is_file():
        files = RunDir(path.parent.parent)
        is_in_a_run = path.parent == files.checkpoints and files.config.is_file()
        return read_checkpoint(path), files.path if is_in_a_run else None
    newest = newest_checkpoint(RunDir(path), to_resume=False)
    if newest is None:
        raise ConfigError(f"{key}={path}: it is not a checkpoint, or a run that has one.")
    return newest, path


class CheckpointManager:
    """Writes a run's checkpoints when they are due, and deletes the old ones."""

    def __init__(
        self,
        files: RunDir,
        config: CheckpointConfig,
        progress: Progress,
        content: Callable[[bool], dict[str, Any]],
        resumed: dict[str, Any] | None,
    ) -> None:
        """`content` is told whether to include replay buffers, which the best one does without."""
        self._files, self._config, self._progress, self._content = files, config, progress, content
        self._last = replace(progress)
        """At the last save that was due."""
        self.best = Best(config)
        if resumed:
            self.best.load_state_dict(resumed)
        if files.best_checkpoint.exists():  # it can be later than the one that is resumed
            with suppress(DamagedCheckpointError):
                self.best.load_state_dict(read_checkpoint(files.best_checkpoint))
        self._kept: dict[str, int] = dict(resumed["kept"]) if resumed else {}
        """The files that were asked for, and the step that each is from."""
        self._unsaved_best: dict[str, Any] | None = None
        self._blocks: dict[Path, set[str]] = {}
        """Those that each checkpoint needs, as far as it has been written or read."""

    @property
    def is_due(self) -> bool:
        config, now, last = self._config, self._progress, self._last
        return now.seconds - last.seconds >= (config.every_seconds or math.inf) or (
            now.iterations - last.iterations >= (config.every_iterations or math.inf)
        )

    def path_for(self, iteration: int) -> Path:
        return self._files.checkpoints / f"iteration_{iteration:06d}.pt"

    def note(self, metrics: dict[str, float]) -> None:
        self.best.observe(metrics)
        if self.best.set_in == metrics["iteration"]:
            # Held in memory until the next checkpoint: early on, most iterations are the best yet.
            self._unsaved_best = self._snapshot(with_buffers=False)

    def save(self, keep: bool = False) -> Path:
        """Write a checkpoint.

        With `keep`, it is never rotated out, and does not count among the newest.
        """
        path, steps = self.path_for(self._progress.iterations), self._progress.timesteps
        if keep:
            self._kept[path.name] = steps
        self._files.sync_results()  # a checkpoint must never be ahead of the results
        self.save_best()
        # With replay, weights from halfway through the next iteration have this name too.
        if self._kept.get(path.name, steps) == steps or not path.exists():
            self._blocks[path] = write_checkpoint(path, self._snapshot(with_buffers=True))
        # One with a later number than this is not of this run's making.
        numbered = self._files.numbered_checkpoints()
        rotating = [p for p in numbered[: numbered.index(path) + 1] if p.name not in self._kept]
        for old in rotating[: -self._config.keep]:
            remove_unless_open(old)
        if self._files.replay.exists():
            self._remove_unused_blocks()
        self._last = replace(self._progress) if self.is_due else self._last
        return path

    def save_best(self) -> None:
        with writing(self._files.checkpoints):
            self._files.checkpoints.mkdir(exist_ok=True)
        if self._unsaved_best is not None:
            write_checkpoint(self._files.best_checkpoint, self._unsaved_best)
            self._unsaved_best = None

    def _remove_unused_blocks(self) -> None:
        known, self._blocks = self._blocks, {}
        for path in self._files.numbered_checkpoints():
            with suppress(DamagedCheckpointError):
                self._blocks[path] = (
                    known[path] if path in known else {*names_in(read_checkpoint(path))}
                )
        remove_blocks(self._files.replay, but=set().union(*self._blocks.values()))

    def _snapshot(self, with_buffers: bool) -> dict[str, Any]:
        return self._content(with_buffers) | self.best.state_dict() | {"kept": dict(self._kept)}
