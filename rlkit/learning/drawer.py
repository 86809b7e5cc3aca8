"""Makes draws from the replay buffer, and takes their errors back as priorities."""

from collections import Counter
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlkit.data.drawn import DrawnSteps
from rlkit.data.replay import ReplayBuffer
from rlkit.data.sequences import DrawnSequences
from rlkit.data.views import longest_history
from rlkit.errors import TrainingError
from rlkit.learning.device_replay import DeviceObservations
from rlkit.learning.learner import Learner
from rlkit.learning.minibatches import Draw
from rlkit.planning.budget import level_at
from rlkit.planning.replay import ReplayPlan
from rlkit.plugins.callbacks import implementing

_LEAST_ERROR = 1e-6  # so that a step with no error can still be drawn
# How much of a sequence's priority is its largest error, and not their mean, as in R2D2.
_SHARE_OF_LARGEST = 0.9


class Drawer:
    def __init__(self, learner: Learner, plan: ReplayPlan) -> None:
        self._learner, self._plan, model = learner, plan, learner.model
        self._config = config = learner.policy.config.algorithm
        self._views = learner.views if learner.extra_losses.exist else model.input_views
        history = longest_history([*self._views.values(), *model.acting_views.values()])
        self.buffer = ReplayBuffer(plan, model.tape_columns, history + plan.burn_in)
        self.observations = None
        if learner.policy.plan.paths.replay_on_device:
            blank = self.buffer.tape.columns["obs"]
            self.observations = DeviceObservations(blank, self._views, model.device)
            self.buffer.store = self.observations
        self._gammas = (config.gamma ** np.arange(config.n_step + 1)).astype(np.float32)
        self._transforms = implementing(learner.callbacks, "transform_draw")
        self._tally: Counter[str] = Counter()

    def draw(self) -> Draw:
        """On the host. Where `observations` has them, it holds only their slots."""
        plan, buffer, model, n_step = (
            self._plan,
            self.buffer,
            self._learner.model,
            self._config.n_step,
        )
        sequences = None
        owner: np.ndarray | slice = slice(None)
        if plan.sequence_length is None:
            chosen = steps = buffer.choose(plan.draw_size, self._learner.rng)
        else:
            sequences = DrawnSequences(buffer, plan, self._learner.rng)
            chosen, steps, owner = sequences.firsts, sequences.steps, sequences.owner
        windows = buffer.windows(steps, n_step)
        rewards, lengths, goes_on = windows.rewards, windows.lengths, windows.ends >= 0
        # After a termination any real row will do, since its value counts for nothing.
        ahead = lengths if plan.keeps_terminal_obs else lengths * goes_on
        now = buffer.read(windows.starts, self._views, whole=True)
        then = buffer.read(buffer.shifted(windows.starts, ahead), model.input_views, whole=False)
        if self._transforms:
            drawn = DrawnSteps(buffer, windows, now, then, self._views, model.filter.codec)
            self._transform(drawn)
            (rewards, lengths, goes_on), now, then = drawn._outcome(), drawn.rows, drawn.next_rows
        if sequences and (state := model.body.state_view):
            leading = sequences.columns(model.input_views, state, ahead, n_step)
            now, then = now | leading[0], then | leading[1]
            self._count(sequences)
        if (scaler := self._learner.postprocessor.reward_scaler) is not None:
            if self._transforms:
                scaler.allow_for(rewards)
            # By today's statistics, however old the step.
            rewards = scaler.scale(rewards).astype(np.float32)
        return Draw(
            rows={name: torch.from_numpy(column) for name, column in now.items()},
            next_rows={name: torch.from_numpy(column) for name, column in then.items()},
            reward=torch.from_numpy(rewards @ self._gammas[:-1]),
            discount=torch.from_numpy(self._gammas[lengths] * goes_on),
            weight=torch.from_numpy(self._weights(chosen, owner)),
            prioritize=partial(self._prioritize, chosen, owner),
        )

    def take_metrics(self) -> dict[str, float]:
        """Means for each draw of sequences since the last call."""
        tally, self._tally = self._tally, Counter()
        draws = tally.pop("draws", 0)
        return {f"batch/{name}": total / draws for name, total in tally.items()}

    def _count(self, sequences: DrawnSequences) -> None:
        counts = {"burn_in": sequences.burn_in_steps, "repeats": sequences.repeats}
        self._tally.update(counts, sequences=len(sequences.firsts), draws=1)

    def _transform(self, steps: DrawnSteps) -> None:
        shapes = steps.rewards.shape
        for callback in self._transforms:
            callback.call("transform_draw", steps=steps, run=self._learner.run)
            sizes = {len(column) for column in (*steps.rows.values(), *steps.next_rows.values())}
            if sizes != {steps.size} or not steps.rewards.shape == steps.terminated.shape == shapes:
                raise TrainingError(f"{callback.who} changed the size of a draw in transform_draw.")
            if not np.isfinite(steps.rewards).all():
                raise TrainingError(f"{callback.who} left rewards that are not finite.")

    def _weights(self, chosen: np.ndarray, owner: np.ndarray | slice) -> np.ndarray:
        if not self._config.prioritized_replay:
            return np.ones(self._plan.draw_rows, np.float32)
        beta = level_at(self._config.prioritized_replay_beta, self._learner.progress.timesteps)
        odds = self.buffer.priorities(chosen)
        weights = ((odds.min() / odds) ** beta).astype(np.float32)
        return weights[owner].repeat(self._plan.agents_per_step)

    def _prioritize(self, chosen: np.ndarray, owner: np.ndarray | slice, errors: Tensor) -> None:
        if not self._config.prioritized_replay:
            return
        sizes = np.abs(errors.detach().cpu().numpy().astype(float))
        sizes = sizes.reshape(self._plan.draw_size, -1).mean(1)
        self._learner.require_finite(bool(np.isfinite(sizes).all()))
        if not isinstance(owner, slice):
            largest, mean = np.zeros(len(chosen)), np.bincount(owner, sizes) / np.bincount(owner)
            np.maximum.at(largest, owner, sizes)
            sizes = _SHARE_OF_LARGEST * largest + (1 - _SHARE_OF_LARGEST) * mean
        alpha = self._config.prioritized_replay_alpha
        self.buffer.prioritize(chosen, (sizes + _LEAST_ERROR) ** alpha)
