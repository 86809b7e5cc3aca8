"""The intake: all that happens to a round's steps on their way into the replay buffer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from rlkit.data.batch import Batch
from rlkit.execution.host import on_the_host
from rlkit.execution.readback import Readback
from rlkit.execution.twins import seen_by_torch
from rlkit.job import PolicyJob
from rlkit.learning.normalizers import ObservationMoments
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.replay_sampler import ReplaySampler
from rlkit.models.network import PolicyNetwork
from rlkit.models.recorders import bookkeeping_recorder
from rlkit.sampling.tensor_batch import TensorBatch, layout_on

# Recording takes as long as some hundreds of rounds do, so a short run is quicker without.
_ROUNDS_BEFORE_RECORDING = 128


class Intake:
    """Has callbacks edit the steps, updates the normalisers, and adds the steps to the buffer.

    Rounds in which every lane takes as many steps, and that no callback sees, are one native call.
    """

    xp: Any = np

    def __init__(
        self,
        policy: PolicyJob,
        model: PolicyNetwork,
        postprocessor: Postprocessor,
        moments: ObservationMoments | None,
        sampler: ReplaySampler,
    ) -> None:
        self._postprocessor, self._scaler = postprocessor, postprocessor.reward_scaler
        self._moments, self._sampler, self._buffer = moments, sampler, sampler.buffer
        self._is_ragged, plan = model.filter.codec.is_ragged, sampler.plan
        self._may_be_recorded = not (
            self._is_ragged
            or postprocessor.has_callbacks
            or plan.keeps_terminal_obs
            or plan.agents_per_step > 1
            or policy.plan.paths.on_device
            or policy.config.sampler.overlap  # whose batches are copies
        ) and (policy.config.fast_path and model.device.type == "cpu")
        self.recorder = bookkeeping_recorder(self._may_be_recorded, partial(list, [model.filter]))
        self._rounds = 0
        self._recorded: tuple[np.ndarray, bytes, Callable[[], None]] | None = None
        """For batches at these places, with these counts."""

    def take(self, batch: Batch) -> None:
        self._rounds += 1
        if self._recorded is None or self._recorded[0] is not batch.places:
            self._recorded = self._record(batch) if self._is_due(batch) else None
        if step := self.recorded_for(batch):
            step()
        else:
            self._take(batch)

    def recorded_for(self, batch: Batch) -> Callable[[], None] | None:
        """Return the step that takes in whatever batch like this one is on the tape, if any."""
        places, counts, step = self._recorded or (None, None, None)
        return step if places is batch.places and counts == batch.counts.tobytes() else None

    def _take(self, batch: Batch) -> None:
        self._postprocessor.edit(batch)
        self._postprocessor.show(batch)
        if self._scaler is not None:
            self._scaler.update(batch)
        if self._moments is not None:
            self._moments.measure(batch["obs"], Readback())()
        self._buffer.add(batch if self.xp is torch else batch.for_replay(not self._buffer.store))
        if self._is_ragged:
            self._sampler.allow_for(batch["obs"])
            self._sampler.allow_for(batch.bootstrap_rows()[1])

    def _is_due(self, batch: Batch) -> bool:
        steps = batch.layout.longest_lane
        return (
            self._may_be_recorded
            and self._rounds > _ROUNDS_BEFORE_RECORDING
            and batch.size == steps * len(batch.counts)
            and self._buffer.fits_at_once(steps)
            and bool(self._buffer.tape.cursor.any())  # the first steps may bring new columns
            and (self._scaler is None or self._scaler.is_settled)
        )

    def _record(self, like: Batch) -> tuple[np.ndarray, bytes, Callable[[], None]]:
        self._recorded = None
        twin, tape, places = seen_by_torch((self, like.tape, like.places), is_journaled=True)
        counts, layout = like.counts.copy(), layout_on(like.layout, torch.device("cpu"))

        def step() -> None:
            with on_the_host():
                twin._take(TensorBatch(tape, places, counts, layout, {}))

        return like.places, like.counts.tobytes(), self.recorder(step)
