"""The parts of a run, and what happens to them in one iteration."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from rlkit.checkpoints.format import join_policies, policies_of
from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.kernels.jit import clock
from rlkit.learning.learner import Learner
from rlkit.models.network import PolicyNetwork
from rlkit.planning.budget import Progress
from rlkit.planning.plan import Plan
from rlkit.sampling.episodes import policy_prefix, under_policy
from rlkit.sampling.evaluation import Evaluator
from rlkit.sampling.sampler import Sample, Sampler
from rlkit.sampling.tensor_sampler import TensorSampler

_OVER_POLICIES: dict[str, Callable[[list[float]], float]] = {
    "batch/updates": sum,
    "batch/dropped": sum,
    "batch/logp_error": max,
    "batch/replay_ratio": fmean,
}


@dataclass
class Trainer:
    plan: Plan
    progress: Progress
    sampler: Sampler | TensorSampler
    learners: dict[str, Learner]
    evaluator: Evaluator
    _tally: Counter[str] = field(default_factory=Counter)
    """This iteration's steps and seconds so far."""

    @property
    def models(self) -> dict[str, PolicyNetwork]:
        """Of every policy, frozen or not."""
        return {collector.spec.name: collector.actor.model for collector in self.sampler.collectors}

    @property
    def is_team(self) -> bool:
        return bool(self.plan.first_trained.agents)

    def collect(self) -> Sample:
        started = clock()
        for learner in self.learners.values():
            learner.prepare()
        sample = self.sampler.collect()
        self._tally.update({"time/sample_s": clock() - started})
        return sample

    def learn(self, sample: Sample) -> None:
        started = clock()
        for policy, batch in sample.batches.items():
            self.learners[policy].learn(batch, sample.env_steps)
            if self.is_team:
                steps = {"batch/env_steps": batch.env_steps, "batch/agent_steps": batch.size}
                self._tally.update(under_policy(policy, steps))
        self.progress.timesteps += sample.env_steps
        self.progress.agent_steps += sample.agent_steps
        steps = {"batch/env_steps": sample.env_steps, "batch/agent_steps": sample.agent_steps}
        if self.is_team and not (self.plan.replays or self.plan.sampling.counts_agent_steps):
            steps["batch/realized"] = sample.env_steps - self._env_steps_dropped(sample)
        self._tally.update({**steps, "time/learn_s": clock() - started})

    def iteration_is_over(self) -> bool:
        limit = self.plan.budget.timesteps
        is_spent = limit is not None and self.progress.timesteps >= limit
        return is_spent or self._tally["batch/env_steps"] >= self.plan.steps_per_iteration

    def end_iteration(self) -> dict[str, float]:
        """Count it, and return its metrics."""
        progress, tally, self._tally = self.progress, self._tally, Counter()
        progress.iterations += 1
        metrics = {
            "iteration": progress.iterations,
            "timesteps_total": progress.timesteps,
            **self.sampler.take_metrics(),
        }
        by_policy = {policy: learner.take_metrics() for policy, learner in self.learners.items()}
        if self.is_team:
            return metrics | self._team_metrics(by_policy, tally) | tally
        del tally["batch/env_steps"], tally["batch/agent_steps"]
        return metrics | next(iter(by_policy.values())) | tally

    def add_callback_metrics(self, metrics: dict[str, float]) -> None:
        for policy, learner in self.learners.items():
            learner.callback_metrics.add_to(metrics, policy_prefix(policy) * self.is_team)

    def stop_reason(self) -> str | None:
        return self.plan.budget.reached(self.progress, self.sampler.episodes.return_mean)

    def evaluate_if_due(self) -> dict[str, float]:
        if not self.evaluator.is_due(self.progress.iterations, self.stop_reason() is not None):
            return {}
        started = clock()
        return self.evaluator.play().summary() | {"time/evaluate_s": clock() - started}

    def state_dict(self, with_buffers: bool = True) -> dict[str, Any]:
        """On the CPU, and nothing but tensors and plain data."""
        policies = {}
        for collector in self.sampler.collectors:
            own = {
                "model": collector.actor.model.state_dict(),
                "episodes": collector.episodes.state_dict(),
            }
            learner = self.learners.get(collector.spec.name)
            state = learner.state_dict(with_buffers) if learner else {"random": {}}
            state["random"]["actions"] = collector.actor.rng.bit_generator.state
            policies[collector.spec.name] = to_storable(own, "The model") | state
        whole = {"progress": asdict(self.progress), "episodes": self.sampler.episodes.state_dict()}
        return join_policies(policies, self.is_team) | whole

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = from_storable(state)
        policies = policies_of(state, expected=self.models)
        for collector in self.sampler.collectors:
            own = policies[collector.spec.name]
            collector.actor.model.load_weights(own["model"])
            collector.actor.rng.bit_generator.state = own["random"]["actions"]
            collector.episodes.load_state_dict(own["episodes"])
        vars(self.progress).update(state["progress"])
        self.sampler.episodes.load_state_dict(state["episodes"])
        for policy, learner in self.learners.items():
            learner.load_state_dict(policies[policy])

    def _env_steps_dropped(self, sample: Sample) -> int:
        """Those with rows in the batches, of which none reached a loss."""
        sampled, trained = set[int](), set[int]()
        for policy, batch in sample.batches.items():
            learning = self.learners[policy].learning
            if learning.epoch_plan.last_minibatch == "drop":
                ids = batch.env_step_ids
                sampled.update(ids.tolist())
                trained.update(ids[learning.rows_trained(batch)].tolist())
        return len(sampled - trained)

    def _team_metrics(
        self, by_policy: dict[str, dict[str, float]], tally: Counter[str]
    ) -> dict[str, float]:
        """The `batch/` figures of the whole team count as `count_steps_by` says."""
        requested = [own.pop("batch/requested") for own in by_policy.values()]
        sizes = [own["batch/realized"] for own in by_policy.values()]
        if self.plan.replays:
            realized = {"batch/realized": max(sizes), "batch/new_steps": tally["batch/env_steps"]}
        elif self.plan.sampling.counts_agent_steps:
            realized = {"batch/realized": sum(sizes)}
        else:
            realized = {"batch/realized": tally["batch/realized"]}
        metrics = {"agent_steps_total": self.progress.agent_steps, "batch/requested": requested[0]}
        metrics |= realized
        for name, combine in _OVER_POLICIES.items():
            if values := [own[name] for own in by_policy.values() if name in own]:
                metrics[name] = combine(values)
        for collector in self.sampler.collectors:
            policy = collector.spec.name
            metrics |= under_policy(
                policy, collector.episodes.metrics() | by_policy.get(policy, {})
            )
        return metrics
