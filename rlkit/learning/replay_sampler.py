"""Makes draws from the replay buffer, and takes their errors back as priorities.

A draw of single steps is written once, for NumPy and torch alike. In torch, on the buffer's own
memory, it can be part of a recorded step.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.data.drawn import DrawnSteps
from rlkit.data.replay import ReplayBuffer
from rlkit.data.sequences import DrawnSequences, side_by_side
from rlkit.data.views import View, longest_history
from rlkit.envs.spaces.ragged import Sizes, covering
from rlkit.errors import TrainingError
from rlkit.execution.host import on_the_host
from rlkit.execution.twins import seen_by_torch
from rlkit.job import PolicyJob
from rlkit.learning.device_replay import DeviceObservations
from rlkit.learning.minibatches import Draw
from rlkit.learning.normalizers import RewardScaler
from rlkit.models.arrays import Array
from rlkit.models.network import PolicyNetwork
from rlkit.planning.budget import level_at
from rlkit.planning.replay import ReplayPlan

_LEAST_ERROR = 1e-6  # so that a step with no error can still be drawn
# How much of a sequence's priority is its largest error, and not their mean, as in R2D2.
_SHARE_OF_LARGEST = 0.9

Prioritize = Callable[[Tensor], None]
Transform = tuple[str, Callable[[DrawnSteps], object]]
"""Whose it is, and the function."""


class _Part(NamedTuple):
    """What one buffer gives to a draw."""

    rows: dict[str, Array]
    next_rows: dict[str, Array]
    columns: dict[str, Array]
    prioritize: Prioritize


class ReplaySampler:
    """Draws training rows from the replay buffer and the logs."""

    def __init__(
        self,
        policy: PolicyJob,
        model: PolicyNetwork,
        views: Mapping[str, View],
        transforms: Sequence[Transform],
        scaler: RewardScaler | None,
        rng: np.random.Generator,
        logged: ReplayBuffer | None = None,
    ) -> None:
        """`views` are those of a draw's rows."""
        plan = policy.plan.learning
        assert isinstance(plan, ReplayPlan)
        self.plan, self.rng, self._model, self._views = plan, rng, model, views
        self._config = config = policy.config.algorithm
        self._transforms, self._scaler = transforms, scaler
        self.is_prioritized = config.prioritized_replay
        history = longest_history([*views.values(), *model.acting_views.values()])
        if logged is not None and not plan.lane_rows:
            self.buffer = logged
        else:
            self.buffer = ReplayBuffer.empty(plan, model.tape_columns, history + plan.burn_in)
        first = plan.logged_rows
        sources = (logged, slice(0, first)), (self.buffer, slice(first, plan.draw_size))
        self._sources = [(x, span) for x, span in sources if x and span.stop > span.start]
        """The buffers that a draw comes from, with the steps of it that each gives."""
        self._drawn = None if logged is None else np.zeros(3, np.int64)
        """With logs: the rows that have been drawn from them and from the env, and the draws."""
        self.observations = None
        if policy.plan.paths.replay_on_device:
            blank = self.buffer.tape.columns["obs"]
            self.observations = self.buffer.store = DeviceObservations(blank, views, model.device)
        self._gammas = float(config.gamma) ** np.arange(config.n_step + 1)
        self._reward_divisor, self._baseline, self._beta = np.ones(1), np.zeros(1), np.ones(1)
        self._tally: Counter[str] = Counter()
        self.sizes: Sizes | None = None
        """Those that hold every collection that the buffer has had."""

    @property
    def layout(self) -> Hashable:
        """A value that changes when a recorded draw would no longer fit the buffer."""
        columns = self.buffer.tape.columns
        return len(columns), columns["obs"].shape, self.sizes

    def allow_for(self, obs: np.ndarray) -> None:
        self.sizes = covering(self._model.sizes_for(obs), self.sizes)

    @property
    def can_draw_in_torch(self) -> bool:
        return not (self._transforms or self.plan.sequence_length or self.observations)

    def start_round(self, timesteps: int) -> None:
        if self._scaler is not None:  # by today's statistics, however old the step
            self._reward_divisor[0], self._baseline[0] = self._scaler.divisor, self._scaler.baseline
        if self.is_prioritized:
            self._beta[0] = level_at(self._config.prioritized_replay_beta, timesteps)

    def draw(self) -> Draw:
        """Return a draw on the model's device."""
        arrays, prioritize = self.draw_arrays()
        tensors = {n: torch.as_tensor(x, device=self._model.device) for n, x in arrays.items()}
        return self.on_device(tensors, prioritize)

    def draw_arrays(self) -> tuple[dict[str, np.ndarray], Prioritize]:
        """Return a draw on the host. Observations that are stored on the device appear as slots."""
        if self.plan.sequence_length is None:
            return self._draw_steps(np, self.rng.random(self.plan.draw_size))
        return self._draw_sequences()

    def draw_in_torch(self, shares: Array) -> Draw:
        """`shares` has a random number in [0, 1) for each step."""
        with on_the_host():
            return Draw._from_flat(*self._draw_steps(torch, shares))

    def on_device(self, tensors: Mapping[str, Tensor], prioritize: Prioritize) -> Draw:
        """Make the draw of arrays that have been moved there."""
        draw = Draw._from_flat(tensors, prioritize)
        return self.observations.fill_in(draw) if self.observations else draw

    def error_sizes(self, errors: Tensor) -> Tensor:
        """Return one error for each step, which may have a row for each of several agents."""
        return errors.detach().double().abs().reshape(self.plan.draw_size, -1).mean(1)

    def largest_reward(self) -> float:
        """Return the size of the largest one in the buffer, in the units of a draw."""
        if self._scaler is not None:
            return self._scaler.largest / self._scaler.divisor
        tape = self.buffer.tape
        rewards = tape.columns["reward"][: (int(tape.cursor.max()) + 1) * tape.lanes]
        return float(max(rewards.max(), -rewards.min()))

    def take_metrics(self) -> dict[str, float]:
        """Return the means for each draw since the last call."""
        tally, self._tally = self._tally, Counter()
        draws = tally.pop("draws", 0)
        metrics = {f"batch/{name}": total / draws for name, total in tally.items()}
        if self._drawn is not None:
            from_logs, from_env, draws = self._drawn.tolist()
            metrics["batch/from_logs"] = from_logs / max(1, draws)
            metrics["batch/from_env"] = from_env / max(1, draws)
            self._drawn[:] = 0
        return metrics

    def _draw_steps(self, xp: Any, shares: Array) -> tuple[dict[str, Array], Prioritize]:
        """Draw a step for each of the `shares`. While fine-tuning, the first are from the logs."""
        parts = []
        for buffer, span in self._sources:
            buffer = buffer if xp is np else seen_by_torch(buffer)
            parts.append(self._draw(buffer, buffer.choose(shares[span])))
        return self._joined(xp, parts)

    def _draw_sequences(self) -> tuple[dict[str, Array], Prioritize]:
        parts = []
        for buffer, span in self._sources:
            drawn = DrawnSequences(buffer, self.plan, span.stop - span.start, self.rng)
            counts = {"burn_in": drawn.burn_in_steps, "repeats": drawn.repeats}
            self._tally.update(counts, sequences=len(drawn.firsts))
            parts.append(self._draw(buffer, drawn.steps, drawn))
        self._tally["draws"] += 1
        return self._joined(np, parts)

    def _joined(self, xp: Any, parts: Sequence[_Part]) -> tuple[dict[str, Array], Prioritize]:
        """Make one draw of each source's part."""
        now, then, columns, _ = parts[0]
        sizes = [len(part.columns["reward"]) for part in parts]
        if len(parts) == 1:
            self._count(xp, *((0, sizes[0]) if self.plan.lane_rows else (sizes[0], 0)))
        else:
            self._count(xp, *sizes)
            own, join = parts[1], side_by_side if self.plan.sequence_length else partial(_stack, xp)
            now, then = join(now, own.rows), join(then, own.next_rows)
            columns = _stack(xp, columns, own.columns)
            if self.is_prioritized:  # so that data.share is the logs' share of the weight too
                each = (part.columns["weight"] for part in parts)
                weights = xp.concatenate([x / x.mean() for x in each])
                columns["weight"] = weights / weights.max()
        flat = {f"rows/{name}": column for name, column in now.items()}
        flat |= {f"next_rows/{name}": column for name, column in then.items()}
        return flat | columns, partial(self._take_errors, [part.prioritize for part in parts])

    def _take_errors(self, prioritize: Sequence[Prioritize], errors: Tensor) -> None:
        if self.is_prioritized:
            sizes = self.error_sizes(errors)
            for each, (_, span) in zip(prioritize, self._sources, strict=True):
                each(sizes[span])

    def _count(self, xp: Any, from_logs: int, from_env: int) -> None:
        if self._drawn is not None:
            totals = xp.asarray(self._drawn)
            for index, count in enumerate((from_logs, from_env, 1)):
                totals[index : index + 1] += count

    def _draw(
        self, buffer: ReplayBuffer, steps: Array, sequences: DrawnSequences | None = None
    ) -> _Part:
        xp, model, n_step = buffer.xp, self._model, self._config.n_step
        windows = starts, rewards, lengths, goes_on = buffer.windows(steps, n_step)
        # After a termination any real row will do, since its value counts for nothing.
        ahead = lengths if self.plan.keeps_terminal_obs else lengths * goes_on
        now = buffer.read(starts, self._views, whole=True)
        then = buffer.read(buffer.shifted(starts, ahead), model.input_views, whole=False)
        edit = None
        if self._transforms:
            codec = model.filter.codec
            drawn = DrawnSteps(buffer, windows, now, then, self._views, codec, sequences)
            rewards, lengths, goes_on = self._transform(drawn)
            now, then, edit = drawn.rows, drawn.next_rows, drawn._edit
        if sequences and (state := model.body.state_view):
            leading = sequences.columns(model.input_views, state, ahead, n_step, edit)
            now, then = now | leading[0], then | leading[1]
        chosen, owner = (sequences.firsts, sequences.owner) if sequences else (steps, None)
        gammas, divisor = xp.asarray(self._gammas), xp.asarray(self._reward_divisor)
        discount = gammas[lengths] * goes_on
        total = (rewards * gammas[:-1]).sum(1) - xp.asarray(self._baseline) * (1 - discount)
        columns = {"reward": xp.asarray(total / divisor, dtype=xp.float32)}
        columns["discount"] = xp.asarray(discount, dtype=xp.float32)
        columns["weight"] = self._weights(buffer, chosen, owner, xp.ones_like(columns["reward"]))
        return _Part(now, then, columns, partial(self._prioritize, buffer, chosen, owner))

    def _transform(self, steps: DrawnSteps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shapes = steps.rewards.shape
        for who, transform in self._transforms:
            transform(steps)
            sizes = {len(column) for column in (*steps.rows.values(), *steps.next_rows.values())}
            if sizes != {steps.size} or not steps.rewards.shape == steps.terminated.shape == shapes:
                raise TrainingError(f"{who} changed the size of a draw in transform_draw.")
            if not np.isfinite(steps.rewards).all():
                raise TrainingError(f"{who} left rewards that are not finite.")
        outcome = steps._outcome()
        if self._scaler is not None:
            offset = self._scaler.baseline * (1 - self._config.gamma)
            self._scaler.allow_for(outcome[0][:, 0] - offset if offset else outcome[0])
            self._reward_divisor[0] = self._scaler.divisor
        return outcome

    def _weights(self, buffer: ReplayBuffer, chosen: Array, owner: Any, ones: Array) -> Array:
        if not self.is_prioritized:
            return ones
        xp, odds = buffer.xp, buffer.priorities(chosen)
        weights = xp.asarray((odds.min() / odds) ** xp.asarray(self._beta), dtype=xp.float32)
        weights = weights if owner is None else weights[owner]
        return (weights[:, None] * ones.reshape(len(weights), -1)).reshape(-1)

    def _prioritize(self, buffer: ReplayBuffer, chosen: Array, owner: Any, sizes: Array) -> None:
        sizes = sizes.cpu().numpy() if buffer.xp is np else sizes
        if owner is not None:
            largest, mean = np.zeros(len(chosen)), np.bincount(owner, sizes) / np.bincount(owner)
            np.maximum.at(largest, owner, sizes)
            sizes = _SHARE_OF_LARGEST * largest + (1 - _SHARE_OF_LARGEST) * mean
        buffer.prioritize(chosen, (sizes + _LEAST_ERROR) ** self._config.prioritized_replay_alpha)


def _stack(xp: Any, first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    return {name: xp.concatenate([column, second[name]]) for name, column in first.items()}
