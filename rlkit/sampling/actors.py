"""Actors, which run a policy network without gradients on NumPy arrays."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.data.tape import padded
from rlkit.envs.spaces.ragged import Sizes, covering
from rlkit.execution.recorder import RecordedStep
from rlkit.execution.staging import Staging
from rlkit.job import PolicyJob
from rlkit.models.distributions import ILLEGAL_LOGIT
from rlkit.models.network import Output, PolicyNetwork
from rlkit.models.ragged import padded_to
from rlkit.models.recorders import acting_recorder, on_fallback
from rlkit.seeding import Stream

Columns = dict[str, np.ndarray]

_OUTPUTS = "action", "logp", "dist_params", "value", "state", "propensity"
NOISE, _EXPLORES = "actor/noise", "actor/explores"
"""Among an actor's inputs: the noise to sample with, if it is not to draw its own."""
_FLAGS = np.array([False]), np.array([True])
_CALLS_TO_CAPTURE = 3
# A smaller step would use other code for its products, and so round a row's results differently.
_FEWEST_ROWS = 4


class _Shape(NamedTuple):
    """What a recorded step is specialised to."""

    rows: int
    obs: tuple[int, ...]
    sizes: Sizes | None


class Actor:
    """The eager one, which calls the model."""

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.views, self.tape_columns = model.acting_views, model.tape_columns
        self.lanes = 1
        """How many rows it is usually given."""
        self.takes_noise = model.samples_from_noise
        if self.takes_noise:
            params = torch.zeros(1, model.distribution_width, device="cpu")
            self._blank: Any = model.body.distribution(params)

    def noise(self, rows: int) -> np.ndarray:
        return self._blank.noise(self.rng, rows)

    def on(self, model: PolicyNetwork) -> "Actor":
        """Return an actor of this kind, with the same generator, for a copy of the model."""
        return Actor(model, self.rng)

    def refresh(self) -> None:
        """Called before each batch, since the model may have changed."""

    def close(self) -> None:
        """Free its buffers. It cannot act afterwards."""

    @torch.inference_mode()
    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        """Return the model's columns of the tape, which are good until the next call.

        Without `explore` the action is the likeliest, and nothing is drawn.
        """
        if len(inputs["obs"]) == 0:
            return self._blank_outputs(0)
        return self._choose(self.outputs(inputs), explore, inputs.get(NOISE))

    def outputs(self, inputs: Columns) -> Output:
        device = self.model.device
        # Copies, since the inputs may be part of the tape, and a model may change its own.
        return self.model({n: torch.from_numpy(x).to(device, copy=True) for n, x in inputs.items()})

    def _choose(self, output: Output, explore: bool, noise: np.ndarray | None = None) -> Columns:
        distribution: Any = output.distribution
        if noise is not None:
            action = distribution.sample_with(distribution.params.new_tensor(noise))
        else:
            action = distribution.sample(self.rng) if explore else distribution.mode()
        return {name: x.cpu().numpy() for name, x in self.model.row_of(output, action).items()}

    def _blank_outputs(self, rows: int) -> Columns:
        outputs = ((name, column) for name, column in self.tape_columns.items() if name in _OUTPUTS)
        return {name: np.zeros((rows, *column.shape), column.dtype) for name, column in outputs}


class RecordedActor(Actor):
    """An actor whose step runs between fixed buffers, as a native program or a CUDA graph.

    The step samples too, from noise that NumPy has drawn, unless the distribution has a `sample` of
    its own. Beside a GPU, a native one runs a copy of the model.
    """

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator, policy: PolicyJob) -> None:
        super().__init__(model, rng)
        self._policy, self._revision = policy, model.revision.number
        is_native = policy.plan.paths.actor == "native"
        self._network = model.copy().cpu() if is_native and model.device.type != "cpu" else model
        self._is_a_copy = self._network is not model
        self.recorder = acting_recorder(policy, self._network.device, lambda: [self._network])
        self.recorder.on_fallback = on_fallback(policy, model.revision.has_hooks)
        # With replay a batch is a few steps, and the revision tells of changes to the model itself.
        self._next_look, self._calls_between_looks = 0, 64 if policy.algorithm.replay else 0
        self._steps: dict[_Shape, tuple[Staging, RecordedStep, Staging]] = {}
        """For each shape, the inputs, the step and the outputs."""
        self._usual_sizes: Sizes | None = None
        """What collections are padded to in this batch: the largest of the last."""
        self._largest_sizes: Sizes | None = None

    def on(self, model: PolicyNetwork) -> Actor:
        if self._network.device.type == "cuda":  # a capture would stall the learner
            return super().on(model)
        actor = RecordedActor(model, self.rng, self._policy)
        actor.lanes = self.lanes
        return actor

    def refresh(self) -> None:
        model, recorder = self.model, self.recorder
        recorder.note_pause()
        if recorder.replays >= self._next_look:
            recorder.look_again()
            self._next_look = recorder.replays + self._calls_between_looks
        self._usual_sizes, self._largest_sizes = self._largest_sizes or self._usual_sizes, None
        if self._revision != model.revision.number:
            self._revision = model.revision.number
            recorder.on_fallback = on_fallback(self._policy, model.revision.has_hooks)
            recorder.look_again()
            if self._is_a_copy:
                self._network = model.copy().cpu()
                recorder.note_change()
        elif self._is_a_copy:
            self._network.load_state_dict(model.state_dict())

    def close(self) -> None:
        self.recorder.close()
        self._steps.clear()

    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        rows = len(inputs["obs"])
        if not rows or self.recorder.has_fallen_back:
            return super().act(inputs, explore)
        if self.takes_noise:
            inputs = {**inputs, _EXPLORES: _FLAGS[explore]}
            if explore and NOISE not in inputs:
                inputs[NOISE] = self.noise(rows)
        row = self._run(inputs, None) if self.model.filter.tail is None else self._by_size(inputs)
        if self.takes_noise:
            return row
        params, value, states = (
            torch.from_numpy(row[n]) if n in row else None
            for n in ("dist_params", "value", "state")
        )
        return self._choose(Output(self.model.body.distribution(params), value, states), explore)  # type: ignore[arg-type]

    def _by_size(self, inputs: Columns) -> Columns:
        """Pad each row to a size that does not depend on the other rows, since rounding does."""
        obs, sizes_for = inputs["obs"], self.model.sizes_for
        sizes = sizes_for(obs)
        self._largest_sizes = covering(sizes, self._largest_sizes)
        usual = self._usual_sizes = self._usual_sizes or sizes
        if covering(sizes, usual) == usual:
            return self._run(inputs, usual)
        groups: dict[Sizes | None, list[int]] = {}
        for row in range(len(obs)):
            groups.setdefault(covering(sizes_for(obs[row : row + 1]), usual), []).append(row)
        parts = [_copied(self._run(_rows_of(inputs, rows), own)) for own, rows in groups.items()]
        for part in (part for part in parts if "dist_params" in part):
            width = self.model.params_width(covering(sizes, usual))
            part["dist_params"] = padded(part["dist_params"], width, ILLEGAL_LOGIT)
        return _rows_of(_joined(parts), np.concatenate([*groups.values()]).argsort())

    def _run(self, inputs: Columns, sizes: Sizes | None) -> Columns:
        rows, room = len(inputs["obs"]), self.lanes
        if rows > room:
            pieces = (_rows_of(inputs, slice(at, at + room)) for at in range(0, rows, room))
            return _joined([_copied(self._run(piece, sizes)) for piece in pieces])
        while room // 4 >= max(rows, _FEWEST_ROWS) and self.recorder.engine == "native":
            room //= 4
        shape = _Shape(room, inputs["obs"].shape[1:], sizes)
        given, step, results = self._steps.get(shape) or self._make_step(inputs, shape)
        given.upload(inputs)
        step()
        row = results.download()
        return row if rows == room else {name: column[:rows] for name, column in row.items()}

    def _make_step(self, inputs: Columns, shape: _Shape) -> tuple[Staging, RecordedStep, Staging]:
        # The tape's rows only ever get wider, so steps for other widths are of no more use.
        self._steps = {known: x for known, x in self._steps.items() if known.obs == shape.obs}
        room = shape.rows
        blanks = {n: np.zeros((room, *x.shape[1:]), x.dtype) for n, x in inputs.items()}
        outputs = self._blank_outputs(room)
        if not self.takes_noise:
            outputs = {n: x for n, x in outputs.items() if n in ("value", "state")}
        if "dist_params" in outputs or not self.takes_noise:
            width = self.model.params_width(shape.sizes)
            outputs["dist_params"] = np.zeros((room, width), np.float32)
        if self.takes_noise:
            width = self.noise(0).shape[1]
            blanks |= {NOISE: np.zeros((room, width), np.float32), _EXPLORES: _FLAGS[0]}
        with torch.inference_mode(False):
            given, results = (Staging(x, self._network.device) for x in (blanks, outputs))
        # Rows beyond those that are asked for are padding, which must not reach any statistics.
        act = partial(self._step, given.device, results.device, shape.sizes)
        step = self.recorder(act, only_into=next(iter(results.device.values())))
        if self._network.device.type == "cuda":  # now, before any other thread uses the GPU
            given.upload(inputs)
            step(_CALLS_TO_CAPTURE)
        self._steps[shape] = given, step, results
        return self._steps[shape]

    @torch.inference_mode(False)
    @torch.no_grad()
    def _step(
        self, given: dict[str, Tensor], results: dict[str, Tensor], sizes: Sizes | None
    ) -> None:
        with padded_to(sizes):
            distribution, value, states = output = self._network(given)
        if not self.takes_noise:
            row = {"dist_params": distribution.params, "value": value, "state": states}
        else:
            sample = distribution.sample_with(given[NOISE])
            row = self._network.row_of(output, sample.where(given[_EXPLORES], distribution.mode()))
        for name, result in results.items():
            result.copy_(row[name])


def _rows_of(columns: Columns, rows: Any) -> Columns:
    return {name: column if name == _EXPLORES else column[rows] for name, column in columns.items()}


def _copied(columns: Columns) -> Columns:
    return {name: column.copy() for name, column in columns.items()}


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def make_actor(policy: PolicyJob, model: PolicyNetwork, *place: int) -> Actor:
    """`place` tells apart the actors of one policy."""
    rng = policy.generator(Stream.ACTIONS, *place)
    is_eager = policy.plan.paths.actor == "torch"
    return Actor(model, rng) if is_eager else RecordedActor(model, rng, policy)
