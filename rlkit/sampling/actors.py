"""Actors, which run a policy network without gradients on NumPy arrays."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from rlkit.job import PolicyJob
from rlkit.kernels import acting, dqn, sac
from rlkit.models.distributions import Categorical, Gaussian
from rlkit.models.graphs import CALLS_TO_RECORD, CAPTURING, Recorder
from rlkit.models.kernel_inputs import KernelInputs
from rlkit.models.kernel_network import KernelNetwork, kernel_stack
from rlkit.models.network import Output, PolicyNetwork
from rlkit.models.replay_bodies import QValues
from rlkit.models.staging import Staging
from rlkit.seeding import Stream

Columns = dict[str, np.ndarray]

_TILE_ROWS = 128
_OUTPUTS = "action", "logp", "dist_params", "value", "state"


class Actor(ABC):
    def __init__(self, model: PolicyNetwork, rng: np.random.Generator) -> None:
        self.model = model
        self.rng = rng
        self.views = model.acting_views
        self.tape_columns = model.tape_columns

    @abstractmethod
    def refresh(self) -> None:
        """Called before each batch, since the model may have changed."""

    @abstractmethod
    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        """The model's columns of the tape. Without `explore`, the likeliest action, and no draw."""


class TorchActor(Actor):
    def refresh(self) -> None:
        """This actor runs the model itself."""

    @torch.inference_mode()
    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        if len(inputs["obs"]) == 0:
            outputs = ((n, c) for n, c in self.tape_columns.items() if n in _OUTPUTS)
            return {name: np.empty((0, *column.shape), column.dtype) for name, column in outputs}
        with CAPTURING:
            output = self.forward(inputs)
            distribution = output.distribution
            action = distribution.sample(self.rng) if explore else distribution.mode()
            return {name: x.cpu().numpy() for name, x in self.model.row_of(output, action).items()}

    def forward(self, inputs: Columns) -> Output:
        device = self.model.device
        return self.model({name: torch.from_numpy(x).to(device) for name, x in inputs.items()})


class GraphedActor(TorchActor):
    """The forward pass is a graph between two fixed buffers, and actions are drawn on the host."""

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator, record: Recorder) -> None:
        super().__init__(model, rng)
        self._record, self._revision = record, model.revision.number
        self._graph = record(self._step)
        self._inputs: Staging | None = None
        self._outputs: Staging | None = None

    def refresh(self) -> None:
        if self._revision != self.model.revision.number:
            self._revision, self._inputs = self.model.revision.number, None
            self._graph = self._record(self._step)

    def forward(self, inputs: Columns) -> Output:
        if self.model.revision.has_hooks:
            return super().forward(inputs)
        rows = {name: torch.from_numpy(column) for name, column in inputs.items()}
        with torch.inference_mode(False), torch.no_grad():
            if self._inputs is None:
                self._inputs = Staging(rows, self.model.device)
                self._inputs.upload(rows)
                for _ in range(CALLS_TO_RECORD):  # now, before any other thread uses the GPU
                    self._graph()
            room, count = len(self._inputs.host["obs"]), len(rows["obs"])
            parts = [self._run(rows, slice(i, min(i + room, count))) for i in range(0, count, room)]
        params, value, *states = map(torch.cat, zip(*parts, strict=True))
        return Output(self.model.body.distribution(params), value, states[0] if states else None)

    def _run(self, rows: dict[str, Tensor], part: slice) -> list[Tensor]:
        assert self._inputs is not None
        assert self._outputs is not None
        self._inputs.upload({name: column[part] for name, column in rows.items()})
        self._graph()
        return [x[: part.stop - part.start].clone() for x in self._outputs.download().values()]

    def _step(self) -> None:
        assert self._inputs is not None
        distribution, value, states = self.model(self._inputs.device)
        results = {"params": distribution.params, "value": value}
        results |= {} if states is None else {"states": states}
        self._outputs = self._outputs or Staging(results, self.model.device)
        for name, result in results.items():
            self._outputs.device[name].copy_(result)


class KernelActor(TorchActor):
    """It leaves a model that has been changed to torch."""

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator) -> None:
        super().__init__(model, rng)
        kernel = self._kernel = KernelNetwork(model)
        self._is_discrete = kernel.net.log_std < 0
        self._noise = Categorical.noise if self._is_discrete else Gaussian.noise
        (self._params,) = model.tape_columns["dist_params"].shape

    def refresh(self) -> None:
        self._kernel.refresh()

    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        if not self.model.revision.is_plain:
            return super().act(inputs, explore)
        obs = self._kernel.inputs(inputs)
        rows = len(obs)
        params = np.zeros((rows, self._params), np.float32)
        noise = self._noise(self.rng, rows, self._params) if explore else params.copy()
        action = np.empty((rows, 1 if self._is_discrete else self._params // 2), np.float32)
        logp, value = np.empty(rows, np.float32), np.empty(rows, np.float32)
        state = inputs["state"].copy() if "state" in inputs else np.empty((rows, 0), np.float32)
        length = 1 if "state" in inputs else None
        acting.act(self._kernel.net, obs, state, length, noise, action, logp, params, value)
        if self._is_discrete:
            action = action[:, 0].astype(np.int64)
        row = {"action": action, "logp": logp, "dist_params": params, "value": value}
        return row | {"state": state} if "state" in inputs else row


class HeadKernelActor(TorchActor):
    """For Q-values and squashed Gaussians, on the CPU."""

    def __init__(self, model: PolicyNetwork, rng: np.random.Generator) -> None:
        super().__init__(model, rng)
        self._inputs = KernelInputs(model)
        self._net = kernel_stack(model.body, model.flat, self._inputs, _TILE_ROWS)
        self._outputs = int(self._net.layers[-1]["fan_out"])
        self._dueling = model.body.dueling if isinstance(model.body, QValues) else None
        self._epsilon = model.body.get_buffer("exploration").numpy()

    def refresh(self) -> None:
        self._inputs.refresh()

    def act(self, inputs: Columns, explore: bool = True) -> Columns:
        if not self.model.revision.is_plain:
            return super().act(inputs, explore)
        rows = len(inputs["obs"])
        obs, value = self._inputs(inputs), np.empty(rows, np.float32)
        if self._dueling is None:
            action = np.zeros((rows, self._outputs // 2), np.float32)
            noise = Gaussian.noise(self.rng, rows, self._outputs) if explore else action.copy()
            sac.sample(self._net, obs, noise, action, value)
            return {"action": action}
        shape, choice = (rows, self._outputs - self._dueling + 1), np.empty(rows, np.int64)
        draws = self.rng.random(shape, np.float32) if explore else np.ones(shape, np.float32)
        dqn.act(self._net, obs, self._dueling, float(self._epsilon), draws, choice, value)
        return {"action": choice, "value": value}


def make_actor(policy: PolicyJob, model: PolicyNetwork, *place: int) -> Actor:
    """`place` tells apart the actors of one policy."""
    rng = policy.generator(Stream.ACTIONS, *place)
    if policy.plan.paths.actor in ("cuda_graph", "compiled"):
        return GraphedActor(model, rng, Recorder.for_acting(policy, model.device))
    if policy.plan.paths.actor == "torch":
        return TorchActor(model, rng)
    return (KernelActor if policy.algorithm.policy == "actor_critic" else HeadKernelActor)(
        model, rng
    )
