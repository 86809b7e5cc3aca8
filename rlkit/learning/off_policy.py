"""The off-policy learner, which keeps a replay buffer and trains on draws at the plan's cadence."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.checkpoints.storable import to_storable
from rlkit.data.batch import Batch
from rlkit.data.replay import ReplayBuffer, Windows
from rlkit.data.views import longest_history
from rlkit.learning.backends.base import DrawBackend
from rlkit.learning.backends.choice import draw_backend
from rlkit.learning.device_replay import DeviceObservations
from rlkit.learning.learner import Learner
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw
from rlkit.planning.budget import level_at
from rlkit.planning.replay import Cadence, ReplayPlan

_LEAST_ERROR = 1e-6  # so that a step with no error can still be drawn


class OffPolicyLearner(Learner):
    backend: DrawBackend

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.policy.plan.learning, ReplayPlan)
        self.plan = self.policy.plan.learning
        self._config = config = self.policy.config.algorithm
        self._drawn_views = self.views if self.extra_losses.exist else self.model.acting_views
        history = longest_history(self._drawn_views.values())
        self.buffer = ReplayBuffer(self.plan, self.model.tape_columns, history)
        self.observations = None
        if self.policy.plan.paths.replay_on_device:
            blank, device = self.buffer.tape.columns["obs"], self.model.device
            self.observations = DeviceObservations(blank, self._drawn_views, device)
            self.buffer.store = self.observations
        self._cadence = Cadence(self.plan)
        self._gammas = (config.gamma ** np.arange(config.n_step + 1)).astype(np.float32)
        self._sampled = 0
        self._earlier = Totals(0, 0, {})
        """Of this iteration's updates on a backend that has been replaced."""
        self.networks.weights.value = 1 / self.plan.draw_rows
        self.backend = draw_backend(self)

    def draw(self) -> Draw:
        """On the host. Where `observations` has them, it holds only their slots."""
        config, buffer = self._config, self.buffer
        windows = buffer.draw(self.plan.draw_size, config.n_step, self.rng)
        rewards, goes_on = windows.rewards, windows.ends >= 0
        if (scaler := self.postprocessor.reward_scaler) is not None:
            # By today's statistics, however old the step.
            rewards = scaler.scale(rewards).astype(np.float32)
        weight = np.ones(len(rewards), np.float32)
        if config.prioritized_replay:
            beta = level_at(config.prioritized_replay_beta, self.progress.timesteps)
            odds = buffer.priorities(windows)
            weight[:] = ((odds.min() / odds) ** beta).repeat(self.plan.agents_per_step)
        # After a termination any real row will do, since its value counts for nothing.
        later = np.where(goes_on, windows.ends, windows.starts)
        now = buffer.read(windows.starts, self._drawn_views, whole=True)
        then = buffer.read(later, self.model.acting_views, whole=False)
        return Draw(
            rows={name: torch.from_numpy(column) for name, column in now.items()},
            next_rows={name: torch.from_numpy(column) for name, column in then.items()},
            reward=torch.from_numpy(rewards @ self._gammas[:-1]),
            discount=torch.from_numpy(self._gammas[windows.lengths] * goes_on),
            weight=torch.from_numpy(weight),
            prioritize=partial(self._prioritize, windows),
        )

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        own = {"cadence": self._cadence.state_dict()}
        own |= {"buffer": self.buffer.state_dict()} if with_buffer else {}
        return super().state_dict(with_buffer) | to_storable(own, self.who, copy=False)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._cadence.load_state_dict(state["cadence"])
        if "buffer" in state:
            self.buffer.load_state_dict(state["buffer"])

    def _renew_backend(self) -> None:
        self._earlier = self._earlier.merged(self.backend.take_totals())
        self.backend = draw_backend(self)

    def _postprocess(self, batch: Batch) -> None:
        self.postprocessor.edit(batch)
        self.postprocessor.show(batch)
        if self.postprocessor.reward_scaler is not None:
            self.postprocessor.reward_scaler.update(batch)

    def _train(self, batch: Batch, env_steps: int) -> None:
        self.buffer.add(batch.for_replay(obs_on_host=self.observations is None))
        before, steps = self.progress.timesteps, batch.size // self.plan.agents_per_step
        self._sampled += steps
        for _ in range(self._cadence.updates(steps, before, before + env_steps)):
            self.backend.run_draw(self.draw())

    def _take_means(self) -> dict[str, float]:
        totals, self._earlier = self._earlier.merged(self.backend.take_totals()), Totals(0, 0, {})
        sampled, self._sampled = self._sampled, 0
        trained = totals.rows // self.plan.agents_per_step
        self.counts |= {
            "batch/realized": trained // totals.updates if totals.updates else 0,
            "batch/updates": totals.updates,
            "batch/new_steps": sampled,
            "batch/replay_ratio": trained / sampled if sampled else 0.0,
        }
        return totals.means

    def _prioritize(self, windows: Windows, errors: Tensor) -> None:
        if self._config.prioritized_replay:
            sizes = np.abs(errors.detach().cpu().numpy().astype(float))
            sizes = sizes.reshape(self.plan.draw_size, -1).mean(1)
            self.require_finite(bool(np.isfinite(sizes).all()))
            alpha = self._config.prioritized_replay_alpha
            self.buffer.prioritize(windows, (sizes + _LEAST_ERROR) ** alpha)
