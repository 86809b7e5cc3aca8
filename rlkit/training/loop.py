"""The training loop: a sampler and one learner for each policy, and what passes between them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any
from weakref import ref

from rlkit.checkpoints.calls import UnsavedCalls, calls_from, storable_calls
from rlkit.checkpoints.format import describe_policy, require_policies
from rlkit.checkpoints.spaces import rebuild_env
from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.distributed.learners import leading
from rlkit.distributed.ray_session import ray_session
from rlkit.envs.differences import space_differences
from rlkit.envs.vector.asynchronous import AsyncPort
from rlkit.envs.vector.calls import CallLog
from rlkit.errors import ConfigError
from rlkit.estimation.estimator import Estimator
from rlkit.execution.clock import clock
from rlkit.execution.host import on_the_host
from rlkit.execution.recorder import Recorder
from rlkit.job import Job
from rlkit.learning.choice import make_learner
from rlkit.learning.networks import refuse_shared_parameters
from rlkit.learning.off_policy import OffPolicyLearner
from rlkit.learning.run import RunControls
from rlkit.learning.threads import ThreadLimits
from rlkit.learning.unvaried import unvaried_features
from rlkit.logs.summary import held_out_by
from rlkit.messages import logger
from rlkit.models.sizes import build_networks
from rlkit.planning.budget import Progress
from rlkit.planning.logs import observed_columns
from rlkit.plugins.callbacks import implementing
from rlkit.plugins.metrics import checked_metrics
from rlkit.sampling.actors import make_actor
from rlkit.sampling.choice import open_local_rollout
from rlkit.sampling.collector import Collector
from rlkit.sampling.diagnostics import Diagnostics
from rlkit.sampling.driver import Poll
from rlkit.sampling.episodes import Episodes, policy_prefix, under_policy
from rlkit.sampling.evaluation import Evaluator, Played
from rlkit.sampling.on_device import DeviceSampler
from rlkit.sampling.opponents import with_opponents
from rlkit.sampling.overlap import OverlappingSampler
from rlkit.sampling.rollout import Rollouts
from rlkit.sampling.sampler import NoSampler, Sample, Sampler
from rlkit.seeding import Stream, derive_seed, seed_globals, seed_torch
from rlkit.training.history import history_metrics
from rlkit.training.rounds import Rounds
from rlkit.training.team_metrics import env_steps_dropped, team_metrics
from rlkit.training.warm_start import warm_starts


class TrainingLoop:
    """Samples and learns, one iteration at a time.

    It touches no file and no signal. Its caller applies `threads`, and calls `close`.
    """

    def __init__(self, job: Job, controls: RunControls, progress: Progress) -> None:
        """`progress` is that of the state, if any, which is about to be loaded."""
        config, device = job.config, job.plan.paths.device
        self._tally: Any = Counter()
        """This iteration's steps and seconds so far."""
        seed_globals(derive_seed(config.seed, Stream.GLOBALS, progress.iterations))
        seed_torch(config.seed, device)
        job, networks = build_networks(job)
        self.models = {name: network.to(device) for name, network in networks.items()}
        self.plan, self._job, self.progress = job.plan, job, progress
        for (first, one), (second, other) in combinations(self.models.items(), 2):
            refuse_shared_parameters(one, other, f"The policies {first} and {second}")
        self.threads = ThreadLimits(config, job.policies.values())
        with ExitStack() as opened, self.threads.applied():
            shared = self.progress, opened.enter_context(leading(job)), controls
            self.learners = {
                policy.name: make_learner(job, policy, self.models[policy.name], *shared)
                for policy in job.trained_policies
            }
            self._warm_starts = {} if progress.iterations else warm_starts(job.policies)
            self.origins = {name: start.origin for name, start in self._warm_starts.items()}
            for name, start in self._warm_starts.items():
                start.load_model(self.models[name], self.learners.get(name))
            self.sampler = opened.enter_context(closing(self._make_sampler()))
            for callback in (x for each in self.learners.values() for x in each.callbacks):
                callback.before = partial(_pause_envs, ref(self.sampler))
            self.unsaved_calls = UnsavedCalls(self.sampler.calls)
            actors = [
                make_actor(policy, self.models[name]) for name, policy in job.policies.items()
            ]
            self.evaluator = Evaluator(config, *job.evaluation_env, actors)
            self.diagnostics = Diagnostics(job, self.sampler.episodes)
            self.rounds = self._make_rounds()
            self._opened = opened.pop_all()

    @property
    def is_team(self) -> bool:
        return bool(self._job.env.team)

    def recorders(self, policy: str) -> dict[str, Recorder]:
        """Return a policy's recorders, by the names that they have among the plan's paths."""
        actors = (c.actor for c in self.sampler.collectors if c.spec.name == policy)
        parts: dict[str, Any] = {"learner": self.learners.get(policy), "actor": next(actors, None)}
        return {role: part.recorder for role, part in parts.items() if hasattr(part, "recorder")}

    def follow_fallbacks(self) -> bool:
        """Have `plan` say which steps have turned out to run eagerly. Return whether it changed."""
        before, policies = self.plan, dict(self.plan.policies)
        for name, policy in policies.items():
            for role, recorder in reversed(self.recorders(name).items()):
                paths = policies[name].paths
                if recorder.why_eager and getattr(paths, role) != "torch":
                    policies[name] = replace(
                        policy, paths=paths.fallen_back(role, recorder.why_eager)
                    )
                    self.plan = replace(before, policies=policies)
                    if role == "learner":
                        self.threads.leave_to_torch()
        obstacle = self._job.source.compilation.obstacle
        if obstacle and self.plan.paths.env == "native":
            self.plan = self.plan.with_env(False, obstacle)
        return self.plan is not before

    def start(self) -> None:
        self.tell_callbacks("on_run_start")
        starts, self._warm_starts = self._warm_starts, {}
        for name in starts.keys() & self.learners.keys():
            starts[name].load_networks(self.learners[name])

    def iterate(self) -> dict[str, float]:
        """Run a whole iteration with nothing beside it, as checks and timings do."""
        while not self.iteration_is_over():
            self.learn(sample := self.collect())
            self.sampler.settle()
            self.run_rounds(sample)
        self.add_callback_metrics(metrics := self.end_iteration())
        return metrics

    def collect(self, poll: Poll = lambda: None) -> Sample:
        started = clock()
        try:
            for learner in self.learners.values():
                learner.start_batch()
            return self.sampler.collect(poll)
        finally:
            self._tally["time/sample_s"] += clock() - started

    def learn(self, sample: Sample) -> None:
        started = clock()
        self.diagnostics.after_sampling(sample)
        for learner in self.learners.values() if self.plan.is_offline else ():
            learner.learn_from_logs(sample.env_steps)
        for policy, batch in sample.batches.items():
            self.learners[policy].learn(batch, sample.env_steps)
            if self.is_team:
                steps = {"batch/env_steps": batch.env_steps, "batch/agent_steps": batch.size}
                self._tally.update(under_policy(policy, steps))
        if self.is_team and not (self.plan.replays or self.plan.sampling.counts_agent_steps):
            dropped = env_steps_dropped(sample, self.learners)
            self._tally["batch/realized"] += sample.env_steps - dropped
        self._count(sample.env_steps, sample.agent_steps, clock() - started)

    def run_rounds(self, latest: Sample, poll: Poll = lambda: None) -> None:
        """After a round of replay, run as many like it as can go at once, short of the last."""
        if self.rounds is None or not latest.batches:
            return
        tally, limit, started = self._tally, self.plan.budget.timesteps, clock()
        left = self.plan.steps_per_iteration - self.steps_in_iteration
        if limit is not None and self.progress.timesteps - self.steps_in_iteration < limit:
            left = min(left, limit - self.progress.timesteps)
        (batch,), learning = latest.batches.values(), tally["time/learn_s"]
        seconds = (tally["time/sample_s"] + learning) * batch.size / self.steps_in_iteration
        if done := self.rounds.run(batch, (left - 1) // batch.size, seconds, poll):
            self.diagnostics.after_sampling(Sample({}, done * batch.size))
            tally["time/sample_s"] += clock() - started - (tally["time/learn_s"] - learning)

    def _count(self, env_steps: int, agent_steps: int, learning_s: float) -> None:
        progress, tally = self.progress, self._tally
        progress.timesteps += env_steps
        progress.agent_steps += agent_steps
        tally["batch/env_steps"] += env_steps
        tally["batch/agent_steps"] += agent_steps
        tally["time/learn_s"] += learning_s

    @property
    def steps_in_iteration(self) -> int:
        return self._tally["batch/env_steps"]

    def iteration_is_over(self) -> bool:
        steps, limit = self.steps_in_iteration, self.plan.budget.timesteps
        spends_the_budget = limit is not None and 0 <= self.progress.timesteps - limit < steps
        # Rows that waited from the last batch can fill one, with no new step of an env.
        has_a_batch = self._tally["batch/agent_steps"] > 0 and not self.plan.replays
        return spends_the_budget or has_a_batch or steps >= self.plan.steps_per_iteration

    def end_iteration(self) -> dict[str, float]:
        """Count it, and return its metrics."""
        by_policy = {
            policy: learner.end_iteration(self.diagnostics.take_metrics(policy))
            for policy, learner in self.learners.items()
        }
        progress, tally, self._tally = self.progress, self._tally, Counter()
        progress.iterations += 1
        metrics = {
            "iteration": progress.iterations,
            "timesteps_total": progress.timesteps,
            **self.sampler.take_metrics(),
            **checked_metrics(self._job.source.take_log(), "The env"),
        }
        if self.plan.logs is not None:
            metrics["data/return_mean"] = self.plan.logs.returns[1]
        self.diagnostics.after_iteration(metrics)
        if not self.is_team:
            del tally["batch/env_steps"], tally["batch/agent_steps"]
            latest = self.sampler.episodes.metrics(int(metrics["batch/episodes"]))
            metrics |= {"batch/return_mean": latest["episode/return_mean"]} if latest else {}
            return metrics | next(iter(by_policy.values())) | tally
        metrics["agent_steps_total"] = progress.agent_steps
        metrics |= team_metrics(self.plan, by_policy, tally)
        for collector in self._collectors:
            name = collector.spec.name
            metrics |= under_policy(name, collector.episodes.metrics() | by_policy.get(name, {}))
        return metrics | tally

    def test_for_history(self, sample: Sample) -> dict[str, float]:
        """Return what earlier observations would tell a policy that sees only the current one."""
        if self.is_team or self.plan.replays or self.plan.paths.on_device or not sample.batches:
            return {}
        ((name, batch),) = sample.batches.items()
        policy, body = self._job.policies[name], self.models[name].body
        looks_back = body.state_view or body.views
        return {} if looks_back else history_metrics(batch, policy.spec.env)

    def evaluate(self, poll: Poll = lambda: None) -> dict[str, float]:
        played = self._play(poll)
        metrics = played.summary()
        for policy, learner in self.learners.items():
            episodes = played.by_policy[policy] if self.is_team else played.episodes
            prefix = policy_prefix(policy) if self.is_team else ""
            learner.callback_metrics.add_to_evaluation(metrics, episodes, prefix)
        return metrics

    def estimate_is_due(self, is_last: bool) -> bool:
        every, logs = self._job.config.estimate.every_iterations, self.plan.logs
        if not (every and logs and self.plan.is_offline) or logs.why_no_estimate:
            return False
        return is_last or self.progress.iterations % every == 0

    def estimate(self) -> dict[str, float]:
        """Return the policy's return as the held-out episodes of the logs estimate it."""
        (model,) = self.models.values()
        with on_the_host():
            estimate = self._estimator.estimate(model, self._job.config.evaluation.deterministic)
        return estimate.metrics()

    @cached_property
    def _estimator(self) -> Estimator:
        config, logs = self._job.config, self._job.logs
        assert logs is not None
        return Estimator(logs, held_out_by(config, logs), config.estimate.gamma, config.fast_path)

    def settle(self, poll: Poll) -> float:
        """Wait for the batch that is being sampled ahead, and return how long that took."""
        started = clock()
        self.sampler.settle(poll)
        return clock() - started

    def add_callback_metrics(self, metrics: dict[str, float]) -> None:
        for policy, learner in self.learners.items():
            learner.callback_metrics.add_to(metrics, policy_prefix(policy) if self.is_team else "")

    def name_constant_features(self) -> None:
        columns = observed_columns(self._job.config)
        for policy, learner in self.learners.items():
            for said in unvaried_features(learner.obs_moments, columns):
                logger.info(f"{policy}: {said}" if self.is_team else said)

    def tell_callbacks(self, hook: str, **arguments: Any) -> None:
        for learner in self.learners.values():
            for callback in implementing(learner.callbacks, hook):
                callback.call(hook, **arguments, run=learner.run)

    def show_result(self, metrics: dict[str, float]) -> None:
        next(iter(self.learners.values())).callback_metrics.show_result(metrics)

    def stop_reason(self) -> str | None:
        return self.plan.budget.reached(self.progress, self.sampler.episodes.return_mean)

    def state_dict(self, with_buffers: bool = True) -> dict[str, Any]:
        """Return the state as CPU tensors and plain data."""
        policies, opponents = {}, self.sampler.opponents
        for collector in self._collectors:
            name = collector.spec.name
            own = {
                "model": self.models[name].state_dict(),
                "episodes": collector.episodes.state_dict(),
            }
            learner = self.learners.get(name)
            state = learner.state_dict(with_buffers) if learner else {"random": {}}
            state["random"]["actions"] = collector.actor.rng.bit_generator.state
            about = describe_policy(collector.spec, self._job.policies[name].algorithm.policy)
            policies[name] = about | to_storable(own, "The model") | state
        return {
            "policies": policies,
            "progress": asdict(self.progress),
            "episodes": self.sampler.episodes.state_dict(),
            "noise": self.sampler.noise_places(),
            "calls": storable_calls(self.sampler.calls),
            "unsaved_calls": self.unsaved_calls.state_dict(),
            # With replay, a signal can end a run between two rounds of one iteration.
            "iteration": to_storable([self._tally, self.sampler.counts], "The run")
            if self.steps_in_iteration
            else [{}, {}],
        } | ({"pool": opponents.pool.state_dict()} if opponents else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_policies(state, self.models)
        policies = from_storable(state["policies"])
        if self.sampler.opponents:
            self.sampler.opponents.pool.load_state_dict(state["pool"])
        for collector in self._collectors:
            own = policies[collector.spec.name]
            if found := space_differences(rebuild_env(own["env"]), collector.spec.env):
                raise ConfigError(
                    f"The env's spaces have changed since the checkpoint: {'; '.join(found)}. Undo "
                    "that, or start a new run."
                )
            self.models[collector.spec.name].load_weights(own["model"])
            collector.actor.rng.bit_generator.state = own["random"]["actions"]
            collector.episodes.load_state_dict(own["episodes"])
        vars(self.progress).update(state["progress"])
        self._tally, self.sampler.counts = map(Counter, state["iteration"])
        self.sampler.episodes.load_state_dict(state["episodes"])
        self.sampler.resume_noise(state["noise"])
        self.sampler.resume_calls(calls_from(state["calls"]))
        if not self._job.config.resume_without_calls:
            self.unsaved_calls.resume(state["unsaved_calls"])
        for name, learner in self.learners.items():
            learner.load_state_dict(policies[name])

    def close(self) -> None:
        self._opened.close()

    def free(self) -> None:
        """Release graphs and buffers at once, after `close`. Networks and episodes stay."""
        for learner in self.learners.values():
            learner.close()
        self.rounds = None
        self.evaluator.close()
        self.sampler.free()

    def _play(self, poll: Poll) -> Played:
        env, source = self._job.env, self._job.source
        self.sampler.settle(poll)
        for learner in self.learners.values():
            learner.follow_changes()
        if isinstance(port := self.sampler.port, AsyncPort) and not self._job.config.evaluation.env:
            return self.evaluator.play(poll=poll, lender=port)
        if not env.traits.one_per_process:
            return self.evaluator.play(poll=poll)
        if not env.traits.can_reset:
            raise ConfigError("The env has no reset(), so it cannot be lent for an evaluation.")
        try:
            return self.evaluator.play(poll=poll)
        finally:
            source.take_log()
            self.sampler.start_again()

    def _make_rounds(self) -> Rounds | None:
        learner, sampler = next(iter(self.learners.values())), self.sampler
        is_alone = not (self.is_team or self._job.config.data.record or self.plan.sampling.overlap)
        if is_alone and isinstance(learner, OffPolicyLearner) and not self.plan.is_offline:
            return Rounds(sampler, learner, self._count)
        return None

    def _make_sampler(self) -> Sampler:
        job, collectors = self._job, []
        for name, policy in job.policies.items():
            model, learner = self.models[name], self.learners.get(name)
            collector = Collector(
                policy.spec,
                job.plan.sampling.env_copies,
                make_actor(policy, model.copy() if job.plan.sampling.overlap else model),
                views=learner.views if learner else model.body.views,
                on_episode_end=learner.callback_metrics.on_episode_end if learner else None,
                bootstraps=policy.algorithm.estimates_advantages,
            )
            collectors.append(collector)
        self._collectors = collectors
        collectors = with_opponents(job.env, job.config.multi_agent.league, collectors)
        if job.plan.is_offline:
            return NoSampler(job, collectors, self.progress)
        if job.plan.paths.on_device:
            return DeviceSampler(job, collectors, self.progress)
        open_rollouts = _open_ray_rollouts if job.plan.sampling.on_ray else open_local_rollout
        if job.plan.sampling.overlap:
            return OverlappingSampler(job, collectors, self.progress, open_rollouts, self.models)
        return Sampler(job, collectors, self.progress, open_rollouts)


def _pause_envs(reference: ref[Sampler]) -> None:
    """The reference is weak, since the sampler reaches the callbacks."""
    if (sampler := reference()) is not None:
        sampler.pause_envs()


def _open_ray_rollouts(
    job: Job,
    collectors: Sequence[Collector],
    episodes: Episodes,
    first_iteration: int,
    calls: CallLog,
) -> Rollouts:
    with ExitStack() as session:
        address, workers = job.config.sampler.address, job.plan.sampling.workers
        cpus = session.enter_context(ray_session(address, workers))
        from rlkit.distributed.ray_rollouts import RayRollouts  # Ray's variables are set by now

        rollouts = RayRollouts(job, collectors, episodes, first_iteration, calls, cpus)
        rollouts.session = session.pop_all()
    return rollouts
