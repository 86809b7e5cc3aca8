"""The parts of a run, and one iteration of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from rlkit.algorithms.learning import Learning
from rlkit.algorithms.normalizers import RunningMoments
from rlkit.algorithms.postprocess import Postprocessor
from rlkit.algorithms.run import Run
from rlkit.data.batch import Batch
from rlkit.kernels.jit import clock
from rlkit.models.actor import Actor
from rlkit.models.agent import Agent
from rlkit.planning.budget import Progress
from rlkit.planning.plan import Plan
from rlkit.plugins.callbacks import Callback, implementing
from rlkit.plugins.metrics import CallbackMetrics, checked_metrics
from rlkit.runtime.storable import from_storable, to_storable
from rlkit.sampling.evaluation import Evaluator, summarize
from rlkit.sampling.sampler import Sampler


@dataclass
class Trainer:
    run: Run
    learning: Learning
    actor: Actor
    sampler: Sampler
    postprocessor: Postprocessor
    algorithm: Any
    callbacks: Sequence[Callback]
    callback_metrics: CallbackMetrics
    obs_moments: RunningMoments | None
    evaluator: Evaluator

    @property
    def plan(self) -> Plan:
        return self.learning.plan

    @property
    def model(self) -> Agent:
        return self.learning.model

    @property
    def progress(self) -> Progress:
        return self.learning.progress

    def learn(self, batch: Batch) -> dict[str, float]:
        """Train on one batch, and return the iteration's metrics."""
        started, learning, config = clock(), self.learning, self.run.config
        sampling = self.plan.sampling
        if not sampling.smallest_batch <= batch.size <= sampling.largest_batch:
            raise RuntimeError(f"A batch of {batch.size} rows breaks the plan: {sampling}.")
        self.postprocessor.process(batch)
        rate = self.plan.budget.scheduled(
            config.optimizer.lr, config.optimizer.schedule, self.progress
        )
        learning.optimizer.lr.fill_(rate)
        learning.counts = {"batch/realized": batch.size}  # until the algorithm counts for itself
        learned = checked_metrics(
            self.algorithm.update(batch), f"Algorithm {config.algorithm.name}"
        )
        learning.require_finite(bool(learning.optimizer.parameters.data.isfinite().all()))
        # Only now, so that the update saw observations exactly as the actor did.
        if self.obs_moments is not None:
            self.obs_moments.update(batch["obs"], self.run.features)
            self.model.filter.standardize(self.obs_moments.mean, self.obs_moments.std)
        self.progress.iterations += 1
        self.progress.timesteps += batch.size
        return {
            "iteration": self.progress.iterations,
            "timesteps_total": self.progress.timesteps,
            **self.sampler.metrics,
            **learning.counts,
            **learned,
            **learning.extra_losses.take_metrics(),
            "train/lr": rate,
            "time/learn_s": clock() - started,
        }

    def stop_reason(self) -> str | None:
        return self.plan.budget.reached(self.progress, self.sampler.episodes.return_mean)

    def evaluate_if_due(self) -> dict[str, float]:
        if not self.evaluator.is_due(self.progress.iterations, self.stop_reason() is not None):
            return {}
        started = clock()
        return summarize(self.evaluator.play()) | {"time/evaluate_s": clock() - started}

    def state_dict(self) -> dict[str, Any]:
        """A copy on the CPU, of nothing but tensors and plain data."""
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        state |= {
            "progress": asdict(self.progress),
            "random": {
                "actions": self.actor.rng.bit_generator.state,
                "shuffle": self.learning.rng.bit_generator.state,
                "torch": torch.get_rng_state(),
            },
        }
        state = to_storable(state, f"Algorithm {self.run.config.algorithm.name}")
        state["callbacks"] = {
            callback.label: to_storable(callback.call("state_dict"), callback.who)
            for callback in implementing(self.callbacks, "state_dict")
        }
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = from_storable(state)
        self.model.require_fit(state["model"])
        for name, part in self._stateful_parts().items():
            part.load_state_dict(state[name])
        self.learning.progress = Progress(**state["progress"])
        self.actor.rng.bit_generator.state = state["random"]["actions"]
        self.learning.rng.bit_generator.state = state["random"]["shuffle"]
        torch.set_rng_state(state["random"]["torch"])
        for callback in implementing(self.callbacks, "load_state_dict"):
            if callback.label in state["callbacks"]:
                callback.call("load_state_dict", state=state["callbacks"][callback.label])

    def _stateful_parts(self) -> dict[str, Any]:
        scaler = self.postprocessor.reward_scaler
        parts = {
            "model": self.model,
            "optimizer": self.learning.optimizer,
            "algorithm": self.algorithm,
            "obs_moments": self.obs_moments,
            "return_moments": scaler and scaler.moments,
            "episodes": self.sampler.episodes,
        }
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}
