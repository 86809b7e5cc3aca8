"""The sampler, which collects the plan's batches from a vector env."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.envs.compiled import EnvMismatchError
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.envs.vector.port import Port
from rlkit.envs.vector.worker_failures import WorkerLostError
from rlkit.errors import ConfigError, TrainingError
from rlkit.execution.routine import Part
from rlkit.interrupts import Interrupted
from rlkit.job import Job
from rlkit.messages import logger
from rlkit.models.arrays import like
from rlkit.planning.budget import Progress, level_at
from rlkit.sampling.choice import episodes_of
from rlkit.sampling.collector import Collector
from rlkit.sampling.driver import Poll
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.opponents import opponents_among
from rlkit.sampling.rollout import Filled, Rollout, Rollouts
from rlkit.sampling.tick import all_episodes
from rlkit.seeding import Stream, generator

OpenRollouts = Callable[[Job, Sequence[Collector], Episodes, int, CallLog], Rollouts]
_UPDATES_IN_A_ROUND = 100


class Sample(NamedTuple):
    """One iteration's batches, with their metrics."""

    batches: dict[str, Batch]
    """By policy. One whose agents took no step has none."""
    env_steps: int

    @property
    def agent_steps(self) -> int:
        return sum(batch.size for batch in self.batches.values())


class Sampler:
    """Fills the collectors' tapes, by rollouts here, in worker processes or on Ray.

    If a failure leaves its envs in the middle of a step, it starts them again when next used.
    """

    def __init__(
        self,
        job: Job,
        collectors: Sequence[Collector],
        progress: Progress,
        open_rollouts: OpenRollouts,
    ) -> None:
        self._job, self._plan, self._progress = job, job.plan.sampling, progress
        self.collectors, self.opponents = collectors, opponents_among(collectors)
        self.episodes = episodes_of(job.env, collectors, self._plan.env_copies)
        for index, collector in enumerate(collectors):
            rng = generator(job.config.seed, Stream.NOISE, index, progress.iterations)
            collector.seed_noise(rng)
        self.calls = job.source.spare.log = CallLog()
        self._is_broken = False
        self.counts: Counter[str] = Counter()
        """This iteration's metrics so far."""
        self._open_rollouts = open_rollouts
        self._rollouts = open_rollouts(
            job, collectors, self.episodes, progress.iterations, self.calls
        )
        self._ended_before: int | None = None
        """How many episodes had ended when the unfinished batch, if any, was opened."""
        self._filled: Filled | None = None
        self._all_episodes = all_episodes(collectors, self.episodes)
        self._round: list[Part] = []
        self._noise_steps, self._timesteps = 1, progress.timesteps
        """Those of all earlier batches, which with overlap `progress` may not have yet."""

    def collect(self, poll: Poll = lambda: None) -> Sample:
        """`poll` may pause it between steps. The next call then goes on with that batch."""
        self._mend()
        try:
            try:
                return self._collect(poll)
            except EnvMismatchError:
                self._drop_the_batch()
                return self._collect(poll)
        except BaseException as error:
            self._is_broken = not (isinstance(error, Interrupted) and error.is_a_pause)
            raise

    def call(self, call: Call) -> list[Any]:
        """Make the call on every env copy, and return the results."""
        if call.name in ("step", "reset", "close"):
            raise ConfigError(f"call('{call.name}'): only the sampler may do that to its envs.")
        self._mend()
        try:
            answers = self._call(call)
        except KeyboardInterrupt:
            self._is_broken = True
            raise
        except WorkerLostError as loss:
            self._is_broken = True
            raise TrainingError(f"In call('{call.name}'), a worker {loss}.") from None
        self._job.source.spare.call(call)
        # The caller may go on to change a list or an array that it passed.
        self.calls.add(call._replace(args=_own(call.args), kwargs=_own(call.kwargs)))
        return answers

    def resume_calls(self, saved: Sequence[tuple[Call, int]]) -> None:
        """Begin new episodes, in envs that have had a checkpoint's calls."""
        if saved:
            for call in self.calls.resume(saved):
                if self._keeps_its_envs:
                    self._call(call)
                self._job.source.spare.call(call)
            self._restart()

    def noise_places(self) -> list[Tensor]:
        """Return where each collector's lanes are in the stream of noise."""
        return [torch.asarray(c.noise_places, device="cpu", copy=True) for c in self.collectors]

    def resume_noise(self, saved: Sequence[Tensor]) -> None:
        """Go on from a checkpoint's places, unless the number of env copies has changed."""
        for collector, places in zip(self.collectors, saved, strict=False):
            if len(places) == len(collector.lanes):
                collector.noise_places[:] = like(places.numpy(), collector.noise_places)

    @property
    def port(self) -> Port | None:
        """That of envs which this process steps or waits for, on the host."""
        rollouts = getattr(self, "_rollouts", None)  # which `free` deletes
        return rollouts.port if isinstance(rollouts, Rollout) else None

    @property
    def steps_under_way(self) -> int:
        """Those that have reached this process, of the batch that is being sampled."""
        return sum(int(c.taken.sum()) // c.spec.seats for c in self.collectors[:1])

    def settle(self, poll: Poll = lambda: None) -> None:
        """Wait for any sampling that is going on in the background."""

    def pause_envs(self) -> None:
        """Make compiled envs' Python objects true, until the next step is taken."""
        if (port := self.port) is not None:
            port.pause()

    def free(self) -> None:
        """Release tapes and recorded steps at once, after `close`."""
        for collector in self.collectors:
            collector.actor.close()
            del collector.tape, collector.places
        del self._rollouts

    def start_again(self) -> None:
        """Begin new episodes, after something else has used the envs."""
        self._restart()
        self._is_broken = False

    def take_metrics(self) -> dict[str, float]:
        """Return those of the batches since the last call."""
        counts, self.counts = self.counts, Counter()
        if self.opponents is not None:
            counts["self_play/pool_size"] = len(self.opponents.pool.snapshots)
        return {**self.episodes.metrics(), **counts, **self._rollouts.metrics()}

    def run_rounds(self, after: Sequence[Part], count: int, poll: Poll) -> None:
        """Fill up to so many batches, and call these parts in the place of cutting each."""
        if self._is_broken or not isinstance(self._rollouts, Rollout):
            return
        if self._round[:-1] != after:
            self._round = [*after, self._end_round]
        self._follow_the_schedule()
        self._is_broken, ended_before = True, self.episodes.finished
        try:
            self._rollouts.run_rounds(self._round, count, poll)
        except EnvMismatchError:
            self._drop_the_batch()
        self._is_broken = False
        self.episodes.score()
        self.counts["batch/episodes"] += self.episodes.finished - ended_before

    def close(self) -> None:
        self._rollouts.close()
        self._round = []

    @property
    def _keeps_its_envs(self) -> bool:
        """Whether a restart only resets them."""
        return self._job.env.traits.one_per_process

    def _drop_the_batch(self) -> None:
        """Forget the steps of a compiled env that has proved wrong. The new envs are in Python."""
        logger.info("the unfinished batch is dropped, and the episodes start again.")
        self.start_again()
        for episodes in self._all_episodes:
            episodes.taken = []

    def _mend(self) -> None:
        if self._is_broken:
            logger.info(
                "the envs were left in the middle of a step, so they are started again. "
                "The episodes in flight are not scored."
            )
            self.start_again()

    def _call(self, call: Call) -> list[Any]:
        return self._rollouts.call(call)

    def _restart(self) -> None:
        self._rollouts.close()
        for episodes in self._all_episodes:
            episodes.restart(slice(None))
        for collector in self.collectors:
            collector.held = None
        parts = self._job, self.collectors, self.episodes, self._progress.iterations
        calls = CallLog() if self._keeps_its_envs else self.calls
        self._rollouts, self._ended_before = self._open_rollouts(*parts, calls), None

    def _fill(self, poll: Poll) -> Filled:
        """Finish the batch on the tapes, if it is not."""
        if self._ended_before is None:
            self._ended_before, self._filled = self.episodes.finished, None
            self._follow_the_schedule()
            for collector in self.collectors:
                collector.open_batch()
        self._filled = self._filled or self._rollouts.fill(self._plan.batch_size, poll)
        return self._filled

    def _follow_the_schedule(self) -> None:
        noise_steps = round(level_at(self._job.config.sampler.noise_steps, self._timesteps))
        for collector in self.collectors if noise_steps != self._noise_steps else ():
            collector.noise_steps[:] = self._noise_steps = noise_steps

    def _end_round(self) -> None:
        self._timesteps += self._plan.batch_size
        self._follow_the_schedule()

    def _cut(self, collector: Collector, counts: np.ndarray) -> Batch:
        return collector.batch(counts, self._plan.fragment_length)

    def _collect(self, poll: Poll) -> Sample:
        plan, counts, filled = self._plan, self.counts, self._fill(poll)
        ended_before, self._ended_before = self._ended_before or 0, None
        self._timesteps += filled.env_steps
        team = [c.seats() for c in self.collectors] if self._job.env.cast else ()
        sample, ended = Sample({}, filled.env_steps), None
        for collector, kept in zip(self.collectors, filled.kept, strict=True):
            if np.count_nonzero(kept) and not collector.spec.frozen:
                batch = sample.batches[collector.spec.name] = self._cut(collector, kept)
                batch.agents, batch.team = collector.spec.agents, team
                batch.has_older_rows = filled.carried > 0
                longest = max(counts["batch/fragment_length"], batch.longest_fragment)
                counts["batch/fragment_length"] = longest
                # An end among the surplus is not in the batch, and one that is not scored is.
                if not team and (filled.surplus or plan.is_asynchronous):
                    ended = int(np.count_nonzero(batch.episode_ends)) - collector.broken_off
        for episodes in self._all_episodes:
            episodes.score()
        ended = self.episodes.finished - ended_before if ended is None else ended
        counts["batch/episodes"] += ended
        counts["batch/surplus"] += filled.surplus
        if plan.takes_turns:
            counts.update({"batch/decisions": filled.played, "batch/carried": filled.carried})
        elif plan.mode == "first_ready":
            counts["batch/carried"] += filled.carried
        if self.opponents is not None:
            self.opponents.close_batch(self._progress.timesteps)
        size = sample.agent_steps if plan.counts_agent_steps else sample.env_steps
        if not plan.smallest_batch <= size <= plan.largest_batch:
            raise RuntimeError(f"A batch of {size} steps breaks the plan: {plan}.")
        return sample


class NoSampler(Sampler):
    """The sampler of a run with no env. Its samples only say how many updates to make next."""

    def __init__(self, job: Job, collectors: Sequence[Collector], progress: Progress) -> None:
        super().__init__(job, collectors, progress, lambda *_: _NoEnvs())

    def take_metrics(self) -> dict[str, float]:
        self.counts.clear()
        return {"batch/episodes": 0}

    def _collect(self, poll: Poll) -> Sample:
        poll()
        plan, done = self._job.plan, self.counts["updates"]
        in_the_budget = (plan.budget.timesteps or 0) - self._progress.timesteps
        updates = min(_UPDATES_IN_A_ROUND, max(1, plan.steps_per_iteration - done))
        updates = min(updates, in_the_budget) if in_the_budget > 0 else updates
        self.counts["updates"] += updates
        return Sample({}, updates)


class _NoEnvs:
    def fill(self, size: int, poll: Poll) -> Filled:
        raise NotImplementedError

    def call(self, call: Call) -> list[Any]:
        raise ConfigError(f"call('{call.name}'): a run on logs alone has no env copies.")

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        pass


def _own(arguments: Any) -> Any:
    try:
        return deepcopy(arguments)
    except (TypeError, RuntimeError):  # such as a lock, which an env in this process can be given
        return arguments
