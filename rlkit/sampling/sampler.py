"""Steps the envs onto the tape until the plan's batch is complete."""

from collections.abc import Callable, Mapping

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.tape import Tape
from rlkit.data.views import View, acting_inputs, longest_history
from rlkit.envs.info import EnvInfo
from rlkit.envs.vector import BadStepError, Lanes
from rlkit.errors import TrainingError
from rlkit.models.actor import Actor
from rlkit.planning.plan import SamplingPlan
from rlkit.sampling import checks
from rlkit.sampling.episodes import Episode, Episodes
from rlkit.sampling.quotas import QUOTAS


class Sampler:
    def __init__(
        self,
        plan: SamplingPlan,
        env: EnvInfo,
        envs: Lanes,
        actor: Actor,
        views: Mapping[str, View],
        on_episode_end: Callable[[Episode], None] | None,
    ) -> None:
        """`views` are the ones that batches offer. The actor's own are served as well."""
        self._plan, self._envs, self._actor, self._views = plan, envs, actor, views
        self._codec = env.observations
        self._quota = QUOTAS[plan.mode](plan)
        self.episodes = Episodes(plan.env_copies, on_episode_end)
        self._history = longest_history([*views.values(), *actor.views.values()])
        self._tape = Tape(actor.tape_columns, plan.env_copies, self._history + plan.share + 1)
        self._all_lanes = np.arange(plan.env_copies)
        self._start = self._tape.cursor.copy()
        self._broken_off = 0
        self.metrics: dict[str, float] = {}
        """About the latest batch."""

    def collect(self) -> Batch:
        """The next batch, with the critic's `value` and `next_value` for every row."""
        tape = self._tape
        tape.final_obs.clear()
        self._start, self._broken_off = tape.cursor.copy(), 0
        self._actor.refresh()
        try:
            last_lanes = self._fill()
        except BadStepError as error:
            raise TrainingError(
                f"{error} {self._when(error.lane)} Nothing trained on it."
            ) from None
        waiting = {"obs": self._envs.obs, "age": self.episodes.age}
        tape.write(tape.slots(self._all_lanes, tape.cursor), waiting)

        taken = tape.cursor - self._start
        kept = self._quota.close_batch(taken, last_lanes)
        batch = Batch(tape, self._start, kept, self._plan.fragment_length, self._views)
        batch["next_value"] = self._next_values(batch)
        self.metrics = {
            **self.episodes.metrics(),
            "batch/requested": self._plan.batch_size,
            "batch/fragment_length": batch.longest_fragment,
            "batch/episodes": int(batch.episode_ends.sum()) - self._broken_off,
            "batch/surplus": int((taken - kept).sum()),
        }
        if hasattr(self._envs, "restarts"):
            self.metrics["sampler/restarts"] = self._envs.restarts
        return batch

    def _fill(self) -> np.ndarray:
        """Step until no lane owes anything, and return the lanes of the last step."""
        tape, lanes, ticks = self._tape, self._all_lanes, 0
        most_rows = self._history + self._plan.tape_rows
        checks.check_observations(lanes, self._envs.obs, self._codec)
        while (owing := self._quota.owing(tape.cursor - self._start, self.episodes.age)).any():
            ticks += 1
            if self._history + ticks == tape.capacity < most_rows:
                tape.grow(min(2 * tape.capacity, most_rows))
            lanes = (owing & self._envs.ready).nonzero()[0]
            self._tick(lanes)
        return lanes

    def _tick(self, lanes: np.ndarray) -> None:
        tape, before = self._tape, self._envs.obs.copy()
        rows, obs, age = tape.cursor[lanes], before.take(lanes, axis=0), self.episodes.age[lanes]
        checks.check_masks(lanes, obs, self._codec)
        row = self._actor.act(acting_inputs(tape, self._actor.views, lanes, rows, obs, age))
        outcome = self._envs.step(lanes, row["action"])
        row.update(obs=obs, age=age)
        if outcome.lost:
            self._break_off(np.array(outcome.lost), before)
            stepped = ~np.isin(lanes, outcome.lost)
            lanes, rows = lanes[stepped], rows[stepped]
            row = {name: column[stepped] for name, column in row.items()}
            reward, terminated, truncated = (column[stepped] for column in outcome[:3])
            outcome = outcome._replace(reward=reward, terminated=terminated, truncated=truncated)
        checks.check_rewards(lanes, outcome.reward)
        checks.check_observations(self._all_lanes, self._envs.obs, self._codec)
        for lane, final in outcome.final_obs.items():
            checks.check_observations(np.array([lane]), final[None], self._codec)
            tape.final_obs[lane, tape.cursor[lane]] = final
        row.update(
            reward=outcome.reward, terminated=outcome.terminated, truncated=outcome.truncated
        )
        tape.write(tape.slots(lanes, rows), row)
        tape.cursor[lanes] = rows + 1
        self.episodes.record(lanes, outcome)

    def _break_off(self, lanes: np.ndarray, obs: np.ndarray) -> None:
        """End the episodes of envs that were lost, without scoring them."""
        tape, age = self._tape, self.episodes.age
        if self._plan.mode == "whole_episodes":
            tape.cursor[lanes] -= age[lanes]
        else:  # their steps are good data, which bootstraps from the last observation
            cut = lanes[(age[lanes] > 0) & (tape.cursor[lanes] > self._start[lanes])]
            tape.columns["truncated"][tape.slots(cut, tape.cursor[cut] - 1)] = True
            tape.final_obs.update({(lane, tape.cursor[lane] - 1): obs[lane] for lane in cut})
            self._broken_off += len(cut)
        self.episodes.restart(lanes)

    def _next_values(self, batch: Batch) -> np.ndarray:
        next_value = np.roll(batch["value"], -1)
        ends, next_obs = batch.loose_ends()
        after = batch.lanes[ends], batch.rows[ends] + 1, next_obs, batch["age"][ends] + 1
        inputs = acting_inputs(self._tape, self._actor.views, *after)
        next_value[ends] = self._actor.act(inputs, explore=False)["value"]
        next_value[batch["terminated"]] = 0
        return next_value

    def _when(self, lane: int | None) -> str:
        if lane is None:
            return f"Its copies had finished up to {self._tape.cursor.max()} steps."
        steps, age = self._tape.cursor[lane], self.episodes.age[lane]
        return f"It had finished {steps} steps, {age} of them in this episode."
