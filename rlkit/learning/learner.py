"""One policy that is being trained, with everything that belongs to it alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rlkit.checkpoints.manager import UndoneUpdateError
from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.config.schema import Level
from rlkit.data.batch import Batch
from rlkit.data.views import View
from rlkit.learning.group import LearnerLostError
from rlkit.learning.normalizers import RunningMoments
from rlkit.learning.off_policy import OffPolicyLearner
from rlkit.learning.on_policy import OnPolicyLearner
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.run import Run
from rlkit.learning.state import LearnerState
from rlkit.planning.budget import Progress, level_at
from rlkit.plugins.callbacks import Callback, implementing
from rlkit.plugins.metrics import CallbackMetrics


class Order(NamedTuple):
    """All that another learner needs to take part in an update."""

    policy: str
    batch: Batch
    progress: Progress
    state: dict[str, Any]


@dataclass
class Learner:
    run: Run
    learning: LearnerState
    postprocessor: Postprocessor
    algorithm: Any
    regime: OnPolicyLearner | OffPolicyLearner
    callbacks: Sequence[Callback]
    views: Mapping[str, View]
    """The model's and the callbacks'."""
    callback_metrics: CallbackMetrics
    obs_moments: RunningMoments | None
    exploration: Level | None
    """Epsilon, or the action noise, for a policy that has either."""

    def prepare(self) -> None:
        """Called before each batch is sampled."""
        if self.exploration is not None:
            level = level_at(self.exploration, self.learning.progress.timesteps)
            self.learning.model.body.get_buffer("exploration").fill_(level)
            self.learning.counts["train/exploration"] = level

    def learn(self, batch: Batch, env_steps: int) -> None:
        learning = self.learning
        self.regime.prepare(batch)
        if learning.group.size == 1:
            self._update(batch, env_steps)
        else:
            self._update_together(batch)
        learning.require_finite(math.isfinite(learning.optimizer.parameters.data.sum()))
        # Only now, so that the update saw observations exactly as the actor did.
        if self.obs_moments is not None:
            self.obs_moments.update(batch["obs"], self.run.features)
            learning.model.filter.standardize(self.obs_moments.mean, self.obs_moments.std)

    def carry_out(self, order: Order) -> None:
        vars(self.learning.progress).update(vars(order.progress))
        self._restore(order.state)
        self._update(order.batch, order.batch.size)

    def _update(self, batch: Batch, env_steps: int) -> None:
        learning, config = self.learning, self.run.config.optimizer
        rate = learning.counts["train/lr"] = learning.scheduled(config.lr, config.schedule)
        learning.optimizer.lr.fill_(rate)
        self.regime.learn(batch, env_steps)

    def _update_together(self, batch: Batch) -> None:
        learning, model = self.learning, self.learning.model
        state = self.state_dict(False) | {"model": to_storable(model.state_dict(), "The model")}
        portable = batch.portable(model.body.state_view)
        try:
            learning.group.broadcast(
                Order(self.run.policy_name, portable, learning.progress, state)
            )
            self._update(batch, batch.size)
        except LearnerLostError as error:
            self._restore(state)
            raise UndoneUpdateError(str(error)) from None

    def _restore(self, state: dict[str, Any]) -> None:
        self.learning.model.load_state_dict(state["model"])
        self.load_state_dict(from_storable(state))

    def take_metrics(self) -> dict[str, float]:
        learning = self.learning
        counts, learning.counts = learning.counts, {}
        requested = {"batch/requested": self.run.config.algorithm.train_batch_size}
        learned = self.regime.take_metrics() | learning.extra_losses.take_metrics()
        return {**requested, "batch/realized": 0, **counts, **learned}

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        """On the CPU, and nothing but tensors and plain data. All but the buffer is a copy."""
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        state["random"] = {
            "shuffle": self.learning.rng.bit_generator.state,
            "torch": torch.get_rng_state(),
        }
        if self.run.device.type == "cuda":
            state["random"]["cuda"] = torch.cuda.get_rng_state(self.run.device)
        who = f"Algorithm {self.run.config.algorithm.name}"
        state = to_storable(state, who)
        state["callbacks"] = {
            callback.label: to_storable(callback.call("state_dict"), callback.who)
            for callback in implementing(self.callbacks, "state_dict")
        }
        return state | to_storable(self.regime.state_dict(with_buffer), who, copy=False)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])
        self.learning.rng.bit_generator.state = state["random"]["shuffle"]
        torch.set_rng_state(state["random"]["torch"])
        if self.run.device.type == "cuda" and "cuda" in state["random"]:
            torch.cuda.set_rng_state(state["random"]["cuda"], self.run.device)
        for callback in implementing(self.callbacks, "load_state_dict"):
            if callback.label in state["callbacks"]:
                callback.call("load_state_dict", state=state["callbacks"][callback.label])
        self.regime.load_state_dict(state)

    def _stateful_parts(self) -> dict[str, Any]:
        scaler = self.postprocessor.reward_scaler
        parts = {
            "optimizer": self.learning.optimizer,
            "algorithm": self.algorithm,
            "obs_moments": self.obs_moments,
            "return_moments": scaler and scaler.moments,
            **{f"networks/{name}": part for name, part in self.learning.kept.items()},
        }
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}
