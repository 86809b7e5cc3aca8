"""Actors, which run a policy network without gradients, from arrays to a row of the tape."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.data.tape import padded
from rlkit.envs.spaces.ragged import Sizes, covering
from rlkit.execution.recorder import RecordedStep, Recorder
from rlkit.execution.staging import Staging
from rlkit.job import PolicyJob
from rlkit.models.distributions import ILLEGAL_LOGIT
from rlkit.models.network import Output, PolicyNetwork
from rlkit.models.obs_filter import padded_to
from rlkit.models.recorders import acting_recorder, on_fallback
from rlkit.seeding import Stream

Columns = dict[str, Any]

_OUTPUTS = "action", "logp", "dist_params", "value", "state", "propensity"
NOISE = "actor/noise"
"""Among an actor's inputs: each row's place in the stream of noise, if it is to sample."""
_CALLS_TO_CAPTURE = 3


class _Shape(NamedTuple):
    """What a recorded step is specialised to."""

    rows: int
    obs: tuple[int, ...]
    sizes: Sizes | None
    samples: bool


def choose(
    network: PolicyNetwork, output: Output, given: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the row of a policy that samples from noise. Without any, it takes the likeliest."""
    distribution: Any = output.distribution
    if NOISE not in given:
        return network.row_of(output, distribution.mode())
    return network.row_of(output, distribution.sample_with(distribution.noise_at(given[NOISE])))


class Actor:
    """The eager one, which calls the model."""

    has_a_fixed_step = False
    """Whether all that it does for some rows is one `fixed_step` on the host."""

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator) -> None:
        """`rng` is for a distribution that draws its own random numbers."""
        self.model, self.rng = model, rng
        self.views, self.tape_columns = model.acting_views, model.tape_columns
        self.lanes = 1
        """How many rows it is usually given."""
        self.takes_noise = model.samples_from_noise

    def on(self, model: PolicyNetwork) -> "Actor":
        """Return an actor of this kind, with the same generator, for a copy of the model."""
        return Actor(model, self.rng)

    def refresh(self) -> None:
        """Called before each batch, since the model may have changed."""

    def close(self) -> None:
        """Free its buffers. It cannot act afterwards."""

    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        """Return the model's columns of the tape, which are good until the next call.

        Without `explore` the action is the likeliest, and nothing is drawn.
        """
        with torch.inference_mode():
            return self._row_of(self.model(given := self._as_tensors(inputs)), given, explore)

    def values(self, inputs: Columns) -> np.ndarray:
        """Return the critic's. It samples too where that draws nothing, as its usual step does."""
        noise = {NOISE: np.zeros(len(inputs["age"]), np.int64)} if self.takes_noise else {}
        return self.act(inputs | noise, explore=self.takes_noise)["value"]

    def outputs(self, inputs: Columns) -> Output:
        return self.model(self._as_tensors(inputs))

    def fixed_step(self, like: Columns) -> tuple[Columns, RecordedStep, Columns]:
        """Return a step for inputs like these, with the tensors that it reads and writes."""
        raise NotImplementedError

    def _as_tensors(self, inputs: Columns) -> dict[str, Tensor]:
        # Copies, since the inputs may be part of the tape, and a model may change its own.
        device = self.model.device
        return {name: torch.from_numpy(x).to(device, copy=True) for name, x in inputs.items()}

    def _row_of(self, output: Output, given: Mapping[str, Tensor], explore: bool) -> Columns:
        if explore and not self.takes_noise:
            row = self.model.row_of(output, output.distribution.sample(self.rng))
        else:
            row = choose(self.model, output, given)
        return {name: column.cpu().numpy() for name, column in row.items()}


class RecordedActor(Actor):
    """An actor whose step runs between fixed buffers, as a native program or a CUDA graph.

    The step samples too, unless the distribution has a `sample` of its own.
    """

    # A smaller step would use other code for its products, and so round a row's results otherwise.
    fewest_rows = 4

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator, recorder: Recorder) -> None:
        super().__init__(model, rng)
        self._network, self.recorder = model, recorder
        self._steps: dict[_Shape, tuple[Staging, RecordedStep, Staging]] = {}
        """For each shape, the inputs, the step and the outputs."""
        self._usual_sizes: Sizes | None = None
        """What collections are padded to in this batch: the largest of the last."""
        self._largest_sizes: Sizes | None = None
        self._is_ragged = model.filter.codec.is_ragged
        self._is_fixed = self.takes_noise and not self._is_ragged

    @property
    def has_a_fixed_step(self) -> bool:  # type: ignore[override]
        recorder = self.recorder
        return self._is_fixed and recorder.engine != "torch" and recorder.device.type == "cpu"

    def close(self) -> None:
        self.recorder.close()
        self._steps.clear()

    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        if self.recorder.has_fallen_back:
            return super().act(inputs, explore)
        row = self._by_size(inputs) if self._is_ragged else self._run(inputs, None)
        if self.takes_noise:
            return row
        params, value, states = (
            torch.from_numpy(row[n]) if n in row else None
            for n in ("dist_params", "value", "state")
        )
        output = Output(self.model.body.distribution(params), value, states)  # type: ignore[arg-type]
        return self._row_of(output, {}, explore)

    def fixed_step(self, like: Columns) -> tuple[Columns, RecordedStep, Columns]:
        given, step, results = self._step_for(like, None)
        return given.device, step, results.device

    def _by_size(self, inputs: Columns) -> Columns:
        """Pad each row to a size that does not depend on the other rows, since rounding does."""
        observed, sizes_for = [inputs[name] for name in self.model.observed], self.model.sizes_for
        sizes = sizes_for(*observed)
        self._largest_sizes = covering(sizes, self._largest_sizes)
        usual = self._usual_sizes = self._usual_sizes or sizes
        if covering(sizes, usual) == usual:
            return self._run(inputs, usual)
        groups: dict[Sizes | None, list[int]] = {}
        for row, seen in enumerate(zip(*observed, strict=True)):
            groups.setdefault(covering(sizes_for(*seen), usual), []).append(row)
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
        given, step, results = self._step_for(inputs, sizes)
        given.upload(inputs)
        step()
        return {name: column[:rows] for name, column in results.download().items()}

    def _step_for(
        self, inputs: Columns, sizes: Sizes | None
    ) -> tuple[Staging, RecordedStep, Staging]:
        room, least = self.lanes, max(len(inputs["obs"]), self.fewest_rows)
        while room // 4 >= least and self.recorder.engine == "native":
            room //= 4
        shape = _Shape(room, inputs["obs"].shape[1:], sizes, NOISE in inputs)
        return self._steps.get(shape) or self._make_step(inputs, shape)

    def _make_step(self, inputs: Columns, shape: _Shape) -> tuple[Staging, RecordedStep, Staging]:
        # The tape's rows only ever get wider, so steps for other widths are of no more use.
        self._steps = {known: x for known, x in self._steps.items() if known.obs == shape.obs}
        room, names = shape.rows, _OUTPUTS if self.takes_noise else ("value", "state")
        blanks = {n: np.zeros((room, *x.shape[1:]), x.dtype) for n, x in inputs.items()}
        columns = ((name, column) for name, column in self.tape_columns.items() if name in names)
        outputs = {name: np.zeros((room, *column.shape), column.dtype) for name, column in columns}
        if "dist_params" in outputs or not self.takes_noise:
            width = self.model.params_width(shape.sizes)
            outputs["dist_params"] = np.zeros((room, width), np.float32)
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
        if self.takes_noise:
            row = choose(self._network, output, given)
        else:
            row = {"dist_params": distribution.params, "value": value, "state": states}
        for name, result in results.items():
            result.copy_(row[name])


class TrainingActor(RecordedActor):
    """The recorded actor of a model that is being trained.

    Beside a GPU, a native one runs a copy of the model.
    """

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator, policy: PolicyJob) -> None:
        self._policy, self._revision = policy, model.revision.number
        self._is_a_copy = policy.plan.paths.actor == "native" and model.device.type != "cpu"
        network = model.copy().cpu() if self._is_a_copy else model
        super().__init__(
            model, rng, acting_recorder(policy, network.device, lambda: [self._network])
        )
        self._network, self.recorder.on_fallback = (
            network,
            on_fallback(policy, model.revision.has_hooks),
        )
        # With replay a batch is a few steps, and the revision tells of changes to the model itself.
        self._next_look, self._calls_between_looks = 0, 64 if policy.algorithm.replay else 0

    def on(self, model: PolicyNetwork) -> Actor:
        if self._network.device.type == "cuda":  # a capture would stall the learner
            return super().on(model)
        actor = TrainingActor(model, self.rng, self._policy)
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


def _rows_of(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _copied(columns: Columns) -> Columns:
    return {name: column.copy() for name, column in columns.items()}


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def make_actor(policy: PolicyJob, model: PolicyNetwork, *place: int) -> Actor:
    """`place` tells apart the actors of one policy."""
    rng = policy.generator(Stream.ACTIONS, *place)
    is_eager = policy.plan.paths.actor == "torch"
    return Actor(model, rng) if is_eager else TrainingActor(model, rng, policy)


def deployed_actor(model: PolicyNetwork, rng: np.random.Generator) -> Actor:
    """Return an actor for a trained model, which is native wherever that is known to be safe."""
    if not model.is_recordable or model.device.type != "cpu" or model.filter.codec.is_ragged:
        return Actor(model, rng)
    recorder = Recorder("Acting", model.device, "native", "nothing", owners=partial(list, [model]))
    return RecordedActor(model, rng, recorder)
