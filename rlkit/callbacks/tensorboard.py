"""Writes every metric for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

import rlkit


class TensorBoard:
    """A callback that writes each iteration's metrics to TensorBoard's event files."""

    def __init__(self, directory: str = "tensorboard") -> None:
        """A relative `directory` is inside the run's."""
        self._directory = directory
        self._writer: SummaryWriter | None = None

    @rlkit.hookimpl
    def on_result(self, metrics: Mapping[str, float], run: rlkit.Run) -> None:
        step = int(metrics["timesteps_total"])
        if self._writer is None:
            # A resumed run repeats the steps since its checkpoint, and their old points must go.
            path = Path(run.run_dir, self._directory)
            self._writer = SummaryWriter(str(path), purge_step=step, flush_secs=10)
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    @rlkit.hookimpl
    def on_run_end(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
