"""The postprocessor, which runs callbacks over a batch and adds its advantages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.trajectories import Trajectory, trajectories
from rlkit.errors import TrainingError
from rlkit.job import PolicyJob
from rlkit.learning.normalizers import RewardScaler
from rlkit.learning.returns import standardize
from rlkit.learning.run import Run
from rlkit.models.arrays import float64, is_finite
from rlkit.plugins.callbacks import Callback, implementing
from rlkit.plugins.columns import check_new_attributes, check_new_columns

Estimator = Callable[[Mapping[str, np.ndarray], float, float], tuple[np.ndarray, np.ndarray]]

_EDITING_HOOKS = {"postprocess_trajectory", "postprocess_batch"}
_READ_ON_FIRST_USE = {name for name, x in vars(Batch).items() if isinstance(x, cached_property)}
_OF_ENDS = "terminated", "truncated", "next_value"


class Postprocessor:
    """Adds the callbacks' columns, the advantages and the value targets to a batch."""

    def __init__(
        self, run: Run, policy: PolicyJob, callbacks: Sequence[Callback], lanes: int
    ) -> None:
        self._run, self._config = run, run.config.algorithm
        self._editors = [each for each in callbacks if each.hooks.keys() & _EDITING_HOOKS]
        self._onlookers = implementing(callbacks, "on_train_batch")
        self._estimator: Estimator = policy.estimator.load("algorithm.advantage_estimator")
        self._gae_lambda = self._config.gae_lambda if policy.algorithm.reads("gae_lambda") else 1.0
        self.reward_scaler = None
        if run.config.env.normalize_reward:
            self.reward_scaler = RewardScaler(
                lanes, self._config.gamma, run.config.env.center_reward
            )

    @property
    def has_callbacks(self) -> bool:
        return bool(self._editors or self._onlookers)

    def edit(self, batch: Batch) -> None:
        """Clip the env's rewards if asked to, and let the callbacks change it."""
        if (limit := self._run.config.env.clip_reward) is not None:
            batch["reward"] = batch["reward"].clip(-limit, limit)
        for callback in self._editors:
            # Comparing tensors would wait for their device.
            is_followed = isinstance(batch.get("next_value"), np.ndarray)
            before = {name: batch[name].copy() for name in _OF_ENDS} if is_followed else None
            if "postprocess_trajectory" in callback.hooks:
                self._call(callback, "postprocess_trajectory", batch, trajectories(batch))
            if "postprocess_batch" in callback.hooks:
                self._call(callback, "postprocess_batch", batch, [batch])
            if not is_finite(batch["reward"]):
                raise TrainingError(f"{callback.who} left rewards that are not finite.")
            if before is not None:
                _follow_new_ends(batch, before, callback.who)

    def add_advantages(self, batch: Batch, estimate: Callable[[Batch], Any] | None) -> None:
        """`estimate` is an algorithm's own, which takes the place of the run's estimator."""
        if "advantage" not in batch:
            has_targets = "value_target" in batch  # in the units of the raw rewards
            if self.reward_scaler is not None and not has_targets:
                self.reward_scaler.update(batch)
                batch["reward"] = self.reward_scaler.scale(self.reward_scaler.centered(batch))
            if "value" not in batch:  # these heads have no critic to estimate them by
                return
            batch["advantage"], targets = (estimate or self.estimate)(batch)
            if not has_targets:
                batch["value_target"] = targets
        elif "value_target" not in batch and "value" in batch:
            batch["value_target"] = batch["advantage"] + batch["value"]
        if self._config.normalize_advantages:
            batch["advantage"] = standardize(float64(batch["advantage"]))

    def estimate(self, rows: Mapping[str, Any], gamma: float | None = None) -> tuple[Any, Any]:
        """Advantages and value targets."""
        config, size = self._config, len(rows["last"])
        gamma = config.gamma if gamma is None else gamma
        estimates = self._estimator(rows, gamma, self._gae_lambda)
        if (
            not isinstance(estimates, tuple)
            or [tuple(np.shape(x)) for x in estimates] != [(size,)] * 2
        ):
            raise TrainingError(
                f"algorithm.advantage_estimator={config.advantage_estimator} should return "
                f"(advantages, value_targets), each of shape ({size},)."
            )
        return estimates

    def show(self, batch: Batch) -> None:
        """Give the callbacks a last look."""
        for callback in self._onlookers:
            self._call(callback, "on_train_batch", batch, [batch])

    def show_with_advantages(self, batch: Batch) -> None:
        """Do the same where the rewards have been used up, so that changing them does nothing."""
        if not (self._onlookers and isinstance(batch.get("advantage"), np.ndarray)):
            return self.show(batch)  # comparing tensors would wait for their device
        before = {n: batch[n].copy() for n in ("reward", "advantage", "value_target") if n in batch}
        self.show(batch)
        if [n for n, column in before.items() if not np.array_equal(batch[n], column)] == [
            "reward"
        ]:
            raise TrainingError(
                f"{' or '.join(callback.who for callback in self._onlookers)} changed 'reward' in "
                "on_train_batch, after the advantages were estimated from it. Change it in "
                "postprocess_batch."
            )
        return None

    def _call(
        self, callback: Callback, hook: str, batch: Batch, parts: Iterable[Batch | Trajectory]
    ) -> None:
        who, earlier = f"{callback.who}, in {hook},", set(batch)
        argument = "trajectory" if hook == "postprocess_trajectory" else "batch"
        for rows in parts:
            attributes = set(vars(rows))
            returned = callback.call(hook, **{argument: rows}, run=self._run)
            if added := vars(rows).keys() - attributes - _READ_ON_FIRST_USE:
                advice = f'Columns are set as in {argument}["reward"] = values.'
                check_new_attributes(who, argument, added, advice)
            if returned is None or returned is rows:
                continue
            # Other libraries have postprocessors return their result. Ignoring it would be silent.
            if not isinstance(returned, Mapping):
                raise TrainingError(
                    f"{who} returned a {type(returned).__name__}. Return a dict of columns, or "
                    f'nothing after assigning to them, as in {argument}["reward"] = values.'
                )
            with callback.blamed(hook):
                for name, column in returned.items():
                    rows[name] = column
        check_new_columns(who, batch, earlier)
        if changed := batch.changed_views():
            raise TrainingError(
                f"{who} changed '{changed[0]}', which is a view and cannot be written to. Change "
                "a copy, and keep it as a column of your own."
            )


def _follow_new_ends(batch: Batch, before: Mapping[str, np.ndarray], who: str) -> None:
    """Estimators read `last` and `next_value`, so bring those in line with the changed flags."""
    terminated, is_as_it_was = batch["terminated"], batch["next_value"] == before["next_value"]
    if (before["terminated"] & ~terminated & is_as_it_was).any():
        raise TrainingError(
            f"{who} took back a termination, after which no value was estimated. Set next_value "
            "for that row too, or have a wrapper in env.wrappers turn it into a truncation."
        )
    is_new = terminated & ~before["terminated"]
    batch["next_value"][is_new & is_as_it_was] = 0
    batch["last"][is_new | (batch["truncated"] & ~before["truncated"])] = True
