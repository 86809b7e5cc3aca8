"""Keeps each round's steps, and gives an algorithm draws of them at the plan's cadence."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.config.schema import AlgorithmConfig
from rlkit.data.batch import Batch
from rlkit.data.replay import ReplayBuffer, Windows
from rlkit.data.views import View, longest_history
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.state import LearnerState
from rlkit.planning.budget import level_at
from rlkit.planning.replay import Cadence
from rlkit.plugins.metrics import checked_metrics

_LEAST_ERROR = 1e-6  # so that a step with no error can still be drawn


@dataclass(frozen=True, kw_only=True)
class Draw:
    """Steps from the buffer. The target for a row's value is `reward + discount * next value`.

    Where agents are drawn together, a step's rows are adjacent, in the order of `run.agents`.
    """

    rows: dict[str, Tensor]
    next_rows: dict[str, Tensor]
    """The model's inputs up to `algorithm.n_step` steps later, in the same episode."""
    reward: Tensor
    """The discounted sum of the rewards on the way there."""
    discount: Tensor
    """gamma to the power of those steps, or 0 if the last one terminated."""
    weight: Tensor
    """Importance weights, which are 1 without prioritised replay."""
    prioritize: Callable[[Tensor], None] = field(repr=False)
    """Takes each row's TD error, for prioritised replay."""


class OffPolicyLearner:
    def __init__(
        self,
        learning: LearnerState,
        postprocessor: Postprocessor,
        algorithm: Any,
        who: str,
        config: AlgorithmConfig,
        views: Mapping[str, View],
    ) -> None:
        plan, model = learning.replay_plan, learning.model
        self._learning, self._postprocessor, self._plan = learning, postprocessor, plan
        self._algorithm, self._who, self._config = algorithm, who, config
        self._views = views if learning.extra_losses.exist else model.acting_views
        self.buffer = ReplayBuffer(plan, model.tape_columns, longest_history(self._views.values()))
        self._cadence = Cadence(plan)
        self._gammas = (config.gamma ** np.arange(config.n_step + 1)).astype(np.float32)
        self._sums: dict[str, Any] = {}
        self._terms: Counter[str] = Counter()
        self._sampled = 0

    def prepare(self, batch: Batch) -> None:
        postprocessor = self._postprocessor
        postprocessor.edit(batch)
        postprocessor.show(batch)
        if postprocessor.reward_scaler is not None:
            postprocessor.reward_scaler.update(batch)

    def learn(self, batch: Batch, env_steps: int) -> None:
        self.buffer.add(batch)
        before = self._learning.progress.timesteps
        steps = batch.size // self._plan.agents_per_step
        self._sampled += steps
        for _ in range(self._cadence.updates(steps, before, before + env_steps)):
            metrics = self._algorithm.update(self._draw())
            if not isinstance(metrics, Mapping):
                metrics = checked_metrics(metrics, self._who)
            for name, value in metrics.items():
                if value is not None:  # tensors stay on their device until the iteration ends
                    value = value.detach() if isinstance(value, Tensor) else value
                    self._sums[name] = self._sums[name] + value if self._terms[name] else value
                    self._terms[name] += 1

    def take_metrics(self) -> dict[str, float]:
        """The algorithm's are means over the iteration's updates."""
        learning, sums = self._learning, checked_metrics(self._sums, self._who)
        trained, updates = learning.rows_stepped // self._plan.agents_per_step, learning.steps
        metrics = {
            "batch/realized": trained // updates if updates else 0,
            "batch/updates": updates,
            "batch/new_steps": self._sampled,
            "batch/replay_ratio": trained / self._sampled if self._sampled else 0.0,
            **{name: total / self._terms[name] for name, total in sums.items()},
        }
        self._sums, self._terms, self._sampled = {}, Counter(), 0
        learning.rows_stepped = learning.steps = 0
        return metrics

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        buffer = {"buffer": self.buffer.state_dict()} if with_buffer else {}
        return {"cadence": self._cadence.state_dict(), **buffer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cadence.load_state_dict(state["cadence"])
        if "buffer" in state:
            self.buffer.load_state_dict(state["buffer"])

    def _draw(self) -> Draw:
        learning, config, buffer = self._learning, self._config, self.buffer
        windows = buffer.draw(self._plan.draw_size, config.n_step, learning.rng)
        rewards, goes_on, device = windows.rewards, windows.ends >= 0, learning.model.device
        if (scaler := self._postprocessor.reward_scaler) is not None:
            rewards = scaler.scale(rewards)  # by today's statistics, however old the step
        weight = np.ones(len(rewards), np.float32)
        if config.prioritized_replay:
            beta = level_at(config.prioritized_replay_beta, learning.progress.timesteps)
            odds = buffer.priorities(windows)
            weight[:] = ((odds.min() / odds) ** beta).repeat(self._plan.agents_per_step)
        learning.row_weight = 1 / len(rewards)

        def moved(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array) if on_cpu else torch.from_numpy(array).to(device)

        # After a termination any real row will do, since its value counts for nothing.
        later, on_cpu = np.where(goes_on, windows.ends, windows.starts), device.type == "cpu"
        now = buffer.read(windows.starts, self._views, whole=True)
        then = buffer.read(later, learning.model.acting_views, whole=False)
        return Draw(
            rows={name: moved(column) for name, column in now.items()},
            next_rows={name: moved(column) for name, column in then.items()},
            reward=moved(rewards @ self._gammas[:-1]),
            discount=moved(self._gammas[windows.lengths] * goes_on),
            weight=moved(weight),
            prioritize=partial(self._prioritize, windows),
        )

    def _prioritize(self, windows: Windows, errors: Tensor) -> None:
        if self._config.prioritized_replay:
            sizes = np.abs(errors.detach().cpu().numpy().astype(float))
            sizes = sizes.reshape(self._plan.draw_size, -1).mean(1)
            self._learning.require_finite(bool(np.isfinite(sizes).all()))
            alpha = self._config.prioritized_replay_alpha
            self.buffer.prioritize(windows, (sizes + _LEAST_ERROR) ** alpha)
