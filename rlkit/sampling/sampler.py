"""The sampler, which collects the plan's batches from a vector env."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rlkit.data.batch import Batch
from rlkit.data.team import Seats
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.rollout import Rollouts


class Sample(NamedTuple):
    batches: dict[str, Batch]
    """By policy. One whose agents took no step has none."""
    env_steps: int

    @property
    def agent_steps(self) -> int:
        return sum(batch.size for batch in self.batches.values())


class Sampler:
    def __init__(
        self,
        plan: SamplingPlan,
        collectors: Sequence[Collector],
        episodes: Episodes,
        rollouts: Rollouts,
    ) -> None:
        self._plan, self._rollouts = plan, rollouts
        self.collectors, self.episodes = collectors, episodes
        self._counts: Counter[str] = Counter()

    def collect(self) -> Sample:
        plan, counts, ended_before = self._plan, self._counts, self.episodes.finished
        for collector in self.collectors:
            collector.open_batch()
        filled = self._rollouts.fill(plan.batch_size)
        team = [Seats(t.spec.agents, t.tape, t.start) for t in self.collectors if t.spec.agents]
        sample = Sample({}, filled.env_steps)
        for collector, kept in zip(self.collectors, filled.kept, strict=True):
            if kept.any() and not collector.spec.frozen:
                batch = sample.batches[collector.spec.name] = collector.batch(
                    kept, plan.fragment_length
                )
                batch.agents, batch.team = collector.spec.agents, team
                longest = max(counts["batch/fragment_length"], batch.longest_fragment)
                counts["batch/fragment_length"] = longest
                if not team:  # an end among the surplus is not in the batch
                    counts["batch/episodes"] += int(batch.episode_ends.sum()) - collector.broken_off
        if team:
            counts["batch/episodes"] += self.episodes.finished - ended_before
        counts["batch/surplus"] += filled.surplus
        size = sample.agent_steps if plan.counts_agent_steps else sample.env_steps
        if not plan.smallest_batch <= size <= plan.largest_batch:
            raise RuntimeError(f"A batch of {size} steps breaks the plan: {plan}.")
        return sample

    def take_metrics(self) -> dict[str, float]:
        """About the batches since the last call."""
        counts, self._counts = self._counts, Counter()
        return {**self.episodes.metrics(), **counts, **self._rollouts.metrics()}
