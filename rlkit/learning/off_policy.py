"""The off-policy learner, which keeps a replay buffer and trains on draws at the plan's cadence."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rlkit.checkpoints.storable import to_storable
from rlkit.data.batch import Batch
from rlkit.data.blocked import whole
from rlkit.errors import ConfigError, TrainingError
from rlkit.learning.backends.base import DrawBackend
from rlkit.learning.backends.eager import EagerDraws
from rlkit.learning.backends.recorded import RecordedDraws, StagedDraws
from rlkit.learning.intake import Intake
from rlkit.learning.learner import Learner
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw
from rlkit.learning.replay_sampler import ReplaySampler
from rlkit.logs.buffer import LoggedSteps
from rlkit.logs.logs import Logs
from rlkit.logs.summary import held_out_by
from rlkit.planning.replay import Cadence, ReplayPlan
from rlkit.plugins.callbacks import Callback, implementing
from rlkit.plugins.columns import check_columns_for_replay, check_new_attributes, check_new_columns
from rlkit.plugins.foreign_names import column_meant

_NUMBERS_AT_ONCE, _REWARDS_FOR_STATISTICS = 20_000_000, 1_000_000


class OffPolicyLearner(Learner):
    """Trains a policy on draws from a replay buffer, from logs, or from both."""

    backend: DrawBackend

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.policy.plan.learning, ReplayPlan)
        self.plan = self.policy.plan.learning
        views = self.views if self.extra_losses.exist else self.model.input_views
        transforming = implementing(self.callbacks, "transform_draw")
        transforms = [
            (callback.who, partial(self._transform, callback)) for callback in transforming
        ]
        if self.policy.config.algorithm.hindsight and "reward" in self.model.outcomes_read:
            raise ConfigError(
                "algorithm.hindsight does not work with a model that reads previous rewards, "
                "which were paid for the old goals. Remove that input."
            )
        scaler = self.postprocessor.reward_scaler
        logged = None if self.logs is None else self._take_in(self.logs)
        self._prioritized_logs = logged if self.policy.config.algorithm.prioritized_replay else None
        self.sampler = ReplaySampler(
            self.policy, self.model, views, transforms, scaler, self.rng, logged
        )
        self.buffer = self.sampler.buffer
        self.intake = self._new_intake()
        self._cadence = Cadence(self.plan)
        self._sampled = 0
        self._earlier = Totals(0, 0, {})
        """Of this iteration's updates that the updater no longer counts."""
        self.networks.weights.value = 1 / self.plan.draw_rows
        self._choose_backend()

    def learn(self, batch: Batch, env_steps: int) -> None:
        self.intake.take(batch)
        if self.postprocessor.has_callbacks and not self.updater.has_users_loss:
            check_columns_for_replay(batch)
        self.update(batch, env_steps)

    def follow_changes(self) -> None:
        super().follow_changes()
        self.intake.recorder.look_again()

    def close(self) -> None:
        self.intake.recorder.close()
        super().close()

    def draw(self) -> Draw:
        self.sampler.start_round(self.progress.timesteps)
        return self.sampler.draw()

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        self._earlier = self._earlier.merged(self.updater.take_totals()())
        own: dict[str, Any] = {"cadence": self._cadence.state_dict()}
        own["iteration"] = self._sampled, *self._earlier
        own |= {"buffer": self.buffer.state_dict()} if with_buffer and self.plan.lane_rows else {}
        if with_buffer and self._prioritized_logs:
            own["logs"] = self._prioritized_logs.state_dict()
        return super().state_dict(with_buffer) | to_storable(own, self.who, copy=False)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.intake = self._new_intake()  # a recording has the normalisers' earlier arrays
        self._cadence.load_state_dict(state["cadence"])
        self._sampled, *totals = state["iteration"]
        self._earlier = Totals(*totals)
        if "logs" in state and self._prioritized_logs:
            self._prioritized_logs.load_state_dict(state["logs"])
        if "buffer" in state:
            columns = state["buffer"]["columns"]
            if self.policy.spec.env.is_float64 and not state["env"]["is_float64"]:
                columns["obs"] = self.model.filter.codec.from_float32(whole(columns["obs"]))
            self.buffer.load_state_dict(state["buffer"])
            self.sampler.allow_for(self.buffer.tape.columns["obs"])

    def _take_in(self, logs: Logs) -> LoggedSteps:
        """Start the normalisers from the training logs, and return those logs to draw from."""
        config = self.policy.config
        if (limit := config.env.clip_reward) is not None:
            logs = replace(logs, reward=logs.reward.clip(-limit, limit))
        trained = ~held_out_by(config, logs)
        steps = logs.steps_of(trained)
        if self.obs_moments is not None:  # every step, since a sample could miss a rare value
            at_once = 1 + _NUMBERS_AT_ONCE // logs.obs[0].size
            for start in range(0, len(steps), at_once):
                some = steps[start : start + at_once]
                self.obs_moments.measure(logs.obs[some], self.updater.readback)()
        if (scaler := self.postprocessor.reward_scaler) is not None:
            some = steps[:_REWARDS_FOR_STATISTICS]
            scaler.start_from(logs.reward[some], logs.age[some])
            scaler.allow_for(logs.reward)
        state = self.model.tape_columns.get("state")
        return LoggedSteps(logs, trained, state, config.algorithm.prioritized_replay)

    def _new_intake(self) -> Intake:
        return Intake(self.policy, self.model, self.postprocessor, self.obs_moments, self.sampler)

    def _choose_backend(self) -> None:
        if not self._is_recorded:
            self.backend = EagerDraws(self.updater, self.sampler)
        elif self.policy.plan.paths.learner == "native" and self.sampler.can_draw_in_torch:
            self.backend = RecordedDraws(self.updater, self.recorder, self.sampler)
        else:
            self.backend = StagedDraws(self.updater, self.recorder, self.sampler)

    def _transform(self, callback: Callback, steps: Any) -> None:
        attributes, columns = {*vars(steps), "episode"}, {*steps.rows, *steps.next_rows}
        returned = callback.call("transform_draw", steps=steps, run=self.run)
        who, advice = f"{callback.who}, in transform_draw,", "Change steps.rewards or terminated."
        if isinstance(returned, Mapping):
            raise TrainingError(f"{who} returned columns. Assign them to steps.rows.")
        check_new_attributes(who, "steps", vars(steps).keys() - attributes, advice)
        added = {*steps.rows, *steps.next_rows} - columns
        if any(column_meant(name, ()) in ("reward", "terminated") for name in added):
            raise TrainingError(f"{who} set a column of rewards or terminations. {advice}")
        check_new_columns(who, added, columns)

    def _train(self, batch: Batch | None, env_steps: int) -> None:
        if batch is None:
            self.sampler.start_round(self.progress.timesteps)
            self.backend.run_draws(env_steps)
            return
        before, steps = self.progress.timesteps, batch.size // self.plan.agents_per_step
        self._sampled += steps
        if updates := self._cadence.updates(steps, before, before + env_steps):
            self.sampler.start_round(before)
            self.backend.run_draws(updates)
            self.require_finite(math.isfinite(self.buffer.top_priority[0]))

    def _take_means(self) -> dict[str, float]:
        read_totals = self.updater.take_totals()
        totals, self._earlier = self._earlier.merged(read_totals()), Totals(0, 0, {})
        sampled, self._sampled = self._sampled, 0
        trained = totals.rows // self.plan.agents_per_step
        self.counts |= {
            "batch/realized": trained // totals.updates if totals.updates else 0,
            "batch/updates": totals.updates,
            "batch/new_steps": sampled,
            "batch/replay_ratio": trained / sampled if sampled else 0.0,
            **self.sampler.take_metrics(),
        }
        if "train/q_mean" in totals.means and (gamma := self.policy.config.algorithm.gamma) < 1:
            self.counts["train/return_limit"] = self.sampler.largest_reward() / (1 - gamma)
        return totals.means
