"""The recorded backend: a step as a native program or a CUDA graph.

A recording holds addresses and shapes. So the data is copied into storage that does not move. Each
step reads the next row of a table of indices or random numbers, which lets a whole epoch, or a
round of replay, be one call.

rlkit's own code masks padding, so for it a short minibatch is padded. Users' code may take a plain
mean, so it gets each minibatch at its own size.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.envs.spaces.ragged import Sizes
from rlkit.execution.recorder import RecordedStep, Recorder
from rlkit.execution.staging import Staging
from rlkit.learning.backends.base import Phase, Updater
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Minibatch
from rlkit.learning.replay_sampler import ReplaySampler
from rlkit.models.obs_filter import padded_to
from rlkit.planning.learning import LearningPlan

_MOST_PHASES = 32
_DRAWS_AT_ONCE = 64


class _Steps:
    """A recorded step for each phase, which pads any collections to these `sizes`."""

    def __init__(self, updater: Updater, recorder: Recorder | None, sizes: Sizes | None) -> None:
        """Without a `recorder`, the step is called."""
        self._updater, self._recorder, self._sizes = updater, recorder, sizes
        self._recorded: dict[Hashable, RecordedStep] = {}
        self.latest_phase: Phase = ()

    def run(self, step: Callable[[Phase], None], count: int) -> None:
        updater = self._updater
        # A user's `phase` may change what the step after it reads.
        is_one_by_one = updater.has_users_loss and hasattr(updater.algorithm, "phase")
        for together in [1] * count if is_one_by_one else [count]:
            for phase, equal in groupby(updater.next_phases(together)):
                self._run(step, phase, len(list(equal)))
                self.latest_phase = phase

    def _run(self, step: Callable[[Phase], None], phase: Phase, count: int) -> None:
        recorder = self._recorder
        if recorder and phase not in self._recorded and not recorder.has_fallen_back:
            if len(self._recorded) < _MOST_PHASES:
                self._recorded[phase] = recorder(partial(self._padded, step, phase))
            else:
                recorder.fall_back(
                    f"it has over {_MOST_PHASES} phases, and each needs a capture of its own. "
                    "Keep a number that changes in a run.scalar."
                )
        if phase in self._recorded:
            self._recorded[phase](count)
        else:
            for _ in range(count):
                self._padded(step, phase)

    def _padded(self, step: Callable[[Phase], None], phase: Phase) -> None:
        with padded_to(self._sizes):
            step(phase)


class _Shape(NamedTuple):
    """What a step on a minibatch is specialised to."""

    units: int
    """Rows or chunks, with any padding."""
    rows: int | None = None
    """How many rows of the chunks are real, where the others have to be taken out."""
    recurs: bool = True
    """Whether later batches will have it too, so that a recording pays."""


def _next_row(table: Tensor, cursor: Tensor) -> Tensor:
    row = table.index_select(0, cursor)[0]
    cursor += 1
    return row


class RecordedEpochs:
    """Runs an epoch's updates by replaying a recording of one."""

    def __init__(self, updater: Updater, recorder: Recorder, plan: LearningPlan) -> None:
        self._updater, self._recorder, self._length = updater, recorder, plan.sequence_length or 1
        self._units = -(-plan.minibatch_size // self._length // updater.group.size)
        """This learner's part of a whole minibatch, in rows or chunks."""
        self._sizes_recur = plan.fewest_units == plan.most_units
        self._batch: DeviceBatch | None = None
        self._tables: dict[tuple[int, Sizes | None], _MinibatchTable] = {}
        """By the units in a minibatch, and the sizes of any collections."""

    def load(self, data: TrainingData) -> None:
        new = DeviceBatch(self._updater.model, data)
        if self._batch is None or not self._batch.refill(new):
            # Batches of whole episodes vary in size. Leave room: growing means recording anew.
            new.settle(may_grow=self._batch is not None)
            self._batch, self._tables = new, {}
        self._sizes = self._updater.model.sizes_for(data.columns["obs"], *data.viewed_obs)
        self._owes_logp_error = "logp" in data.columns
        self._chunks = data.chunks

    def run_epoch(self, epoch: Epoch) -> Callable[[], Totals]:
        assert self._batch is not None
        updater = self._updater
        epoch, counting = updater.group.share(epoch)
        # Where the minibatch is a batch of varying size, a few widths keep the padding short.
        widest, count = int(epoch.bounds[1]), len(epoch.sizes)
        grain = 1 << max(0, widest.bit_length() - 2)
        width = min(self._units, -(-widest // grain) * grain)
        table = self._tables.get((width, self._sizes))
        if table is None or table.room < count:
            room = count if table is None else 2 * count
            parts = updater, self._recorder, self._batch
            table = _MinibatchTable(*parts, room, width, self._length, self._sizes)
            self._tables[width, self._sizes] = table
        may_pad = not (updater.has_users_loss or updater.has_users_layers)
        shapes = [_Shape(width)] * count if may_pad else self._exact_shapes(epoch, counting)
        gap = table.run(epoch, counting, shapes, self._owes_logp_error)
        self._owes_logp_error = False
        return updater.take_totals(gap)

    def _fall_back_if_mostly_eager(self, shapes: list[_Shape]) -> None:
        trimmed = sum(shape.rows is not None and not shape.recurs for shape in shapes)
        if 2 * trimmed > len(shapes) and not self._recorder.has_fallen_back:
            self._recorder.fall_back(
                "the memory's short chunks give your loss another number of rows in each "
                "minibatch. A callback's loss can take their padding too: set capturable = True "
                "on its class, and weigh any mean or sum by its `mask` argument."
            )

    def _exact_shapes(self, epoch: Epoch, counting: Sequence[bool]) -> list[_Shape]:
        units = np.diff(epoch.bounds).tolist()
        rows: list[int | None] = [None] * len(units)
        updater = self._updater
        keeps_padding = updater.loss_allows_for_padding and not self._sizes_recur
        # Only a loss needs the padding taken out: eager torch unrolls a memory over it too.
        if self._chunks is not None and updater.has_users_loss and not keeps_padding:
            lengths = (self._chunks[epoch.order] >= 0).sum(1)
            real = np.add.reduceat(lengths, epoch.bounds[:-1]).tolist()
            triples = zip(units, real, counting, strict=True)
            rows = [
                own if own < n * self._length and counts else None for n, own, counts in triples
            ]
        shapes = [
            _Shape(n, own, self._sizes_recur or (n, own) == (self._units, None))
            for n, own in zip(units, rows, strict=True)
        ]
        self._fall_back_if_mostly_eager(shapes)
        return shapes


class _MinibatchTable:
    """The units of an epoch's minibatches, padded with -1 to one width, and the steps on them."""

    def __init__(
        self,
        updater: Updater,
        recorder: Recorder,
        batch: DeviceBatch,
        room: int,
        width: int,
        length: int,
        sizes: Sizes | None,
    ) -> None:
        self._updater, self._batch, self.room, model = updater, batch, room, updater.model
        self._recorder, self._sizes = recorder, sizes
        self._table = torch.zeros(room, width, dtype=torch.int64, device=model.device)
        self._cursor = self._table.new_zeros(1)
        self._row_weight, self._gap = (torch.zeros((), device=model.device) for _ in range(2))
        self._params = torch.zeros(width * length, model.params_width(sizes), device=model.device)
        self._steps: dict[_Shape, _Steps] = {}
        self._gap_steps: dict[int, Callable[[], None]] = {}
        self._bounds = b""

    def run(
        self, epoch: Epoch, counting: Sequence[bool], shapes: list[_Shape], measures_gap: bool
    ) -> Tensor | None:
        """Return the gap between the first minibatch's log-probabilities, if it is asked for."""
        device = self._table.device
        if self._bounds != epoch.bounds.tobytes():
            places = epoch.bounds[:-1, None] + np.arange(self._table.shape[1])
            is_real = torch.from_numpy(places < epoch.bounds[1:, None])
            self._bounds, self._places = (
                epoch.bounds.tobytes(),
                is_real.flatten().nonzero()[:, 0].to(device),
            )
            self._table.fill_(-1)
        self._table.put_(self._places, torch.as_tensor(epoch.order, device=device))
        for idle in np.flatnonzero(~np.array(counting)):
            self._table[idle] = -1
        self._row_weight.fill_(epoch.row_weight)
        self._cursor.zero_()
        if measures_gap:
            self._run(shapes[0], 1)
            self._measure_gap(shapes[0])
        for shape, equal in groupby(shapes[measures_gap:]):
            self._run(shape, len(list(equal)))
        return self._gap if measures_gap else None

    def _run(self, shape: _Shape, count: int) -> None:
        if shape not in self._steps:
            recorder = self._recorder if shape.recurs else None
            self._steps[shape] = _Steps(self._updater, recorder, self._sizes)
        self._steps[shape].run(partial(self._step, shape), count)

    def _measure_gap(self, shape: _Shape) -> None:
        step = partial(self._gap_step, shape.units)
        if shape.recurs and shape.units not in self._gap_steps:
            self._gap_steps[shape.units] = self._recorder(step)
        self._gap_steps.get(shape.units, step)()

    def _step(self, shape: _Shape, phase: Phase) -> None:
        minibatch = self._batch.padded(_next_row(self._table, self._cursor)[: shape.units])
        self._params[: len(minibatch.mask)] = minibatch.distribution.params.detach()
        if shape.rows is not None:
            real = minibatch.mask.nonzero_static(size=shape.rows)[:, 0]
            minibatch = self._batch.only(real, minibatch)
        weights = self._updater.weights
        weights.value, weights.rows = minibatch.mask * self._row_weight, len(minibatch.mask)
        self._updater.step(minibatch, minibatch.mask, phase)
        weights.value = 1.0  # a tensor that Python still held would have to stay up to date

    def _gap_step(self, units: int) -> None:
        rows, mask = self._batch.padded_rows(self._table[0, :units])
        distribution = self._updater.model.body.distribution(self._params[: len(mask)])
        self._gap.copy_(Minibatch(rows, distribution, mask, mask).logp_error())


class RecordedDraws:
    """The recorded step makes its own draw, from the buffer's memory."""

    def __init__(self, updater: Updater, recorder: Recorder, sampler: ReplaySampler) -> None:
        self._updater, self._recorder, self._sampler = updater, recorder, sampler
        self._shares, self._cursor = (
            np.zeros((_DRAWS_AT_ONCE, sampler.plan.draw_size)),
            np.zeros(1, int),
        )
        self._layout: Hashable = None

    def run_draws(self, count: int) -> None:
        sampler = self._sampler
        if self._layout != sampler.layout:
            self._layout = sampler.layout
            self._steps = _Steps(self._updater, self._recorder, sampler.sizes)
        for done in range(0, count, _DRAWS_AT_ONCE):
            shares = self._shares[: count - done]
            sampler.rng.random(out=shares)
            self._cursor[0] = 0
            self._steps.run(self._step, len(shares))

    def _step(self, phase: Phase) -> None:
        shares = _next_row(torch.from_numpy(self._shares), torch.from_numpy(self._cursor))
        draw = self._sampler.draw_in_torch(shares)
        self._updater.step(draw, torch.ones_like(draw.reward, dtype=torch.bool), phase)


class StagedDraws:
    """Draws that are made in Python and copied in, as for a callback or a GPU."""

    def __init__(self, updater: Updater, recorder: Recorder, sampler: ReplaySampler) -> None:
        self._updater, self._recorder, self._sampler = updater, recorder, sampler
        self._mask = torch.ones(sampler.plan.draw_rows, dtype=torch.bool, device=recorder.device)
        self._errors = torch.zeros(
            sampler.plan.draw_size, dtype=torch.float64, device=recorder.device
        )
        self._prioritizing: set[Phase] = set()
        self._layout: Hashable = None

    def run_draws(self, count: int) -> None:
        for _ in range(count):
            arrays, prioritize = self._sampler.draw_arrays()
            if self._layout != (layout := (self._sampler.layout, *arrays)):
                self._layout, self._staging = layout, Staging(arrays, self._recorder.device)
                self._steps = _Steps(self._updater, self._recorder, self._sampler.sizes)
            self._staging.upload(arrays)
            self._steps.run(self._step, 1)
            if self._sampler.is_prioritized and self._steps.latest_phase in self._prioritizing:
                prioritize(self._errors)

    def _step(self, phase: Phase) -> None:
        draw = self._sampler.on_device(self._staging.device, partial(self._keep_errors, phase))
        self._updater.step(draw, self._mask, phase)

    def _keep_errors(self, phase: Phase, errors: Tensor) -> None:
        if self._sampler.is_prioritized:
            self._prioritizing.add(phase)
            self._errors.copy_(self._sampler.error_sizes(errors))
