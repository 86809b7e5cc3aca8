"""The parts of a run, and one iteration of them."""

from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.normalizers import RewardScaler, RunningMoments
from rlkit.data.batch import Batch
from rlkit.models.actor import Actor
from rlkit.models.actor_critic import ActorCritic
from rlkit.planning.budget import Progress
from rlkit.planning.plan import Plan
from rlkit.sampling.sampler import Sampler


@dataclass
class Trainer:
    plan: Plan
    model: ActorCritic
    actor: Actor
    sampler: Sampler
    algorithm: Algorithm
    obs_moments: RunningMoments | None
    reward_scaler: RewardScaler | None
    progress: Progress = field(default_factory=Progress)

    def learn(self, batch: Batch) -> dict[str, float]:
        """Train on one batch, and return the iteration's metrics."""
        started = perf_counter()
        sampling = self.plan.sampling
        if not sampling.smallest_batch <= batch.size <= sampling.largest_batch:
            raise RuntimeError(f"A batch of {batch.size} rows breaks the plan: {sampling}.")
        if self.reward_scaler is not None:
            batch["reward"] = self.reward_scaler.scale(batch)
        learned = self.algorithm.update(batch, self.progress)
        # Only now, so that the update saw observations exactly as the actor did.
        if self.obs_moments is not None:
            self.obs_moments.update(batch["obs"])
            self.model.filter.standardize(self.obs_moments.mean, self.obs_moments.std)
        self.progress.iterations += 1
        self.progress.timesteps += batch.size
        return {
            "iteration": self.progress.iterations,
            "timesteps_total": self.progress.timesteps,
            **self.sampler.episodes.metrics(),
            "batch/requested": sampling.batch_size,
            "batch/fragment_length": batch.longest_fragment,
            "batch/episodes": int(batch.episode_ends.sum()),
            "batch/surplus": batch.surplus,
            **learned,
            "time/learn_s": perf_counter() - started,
        }

    def state_dict(self) -> dict[str, Any]:
        episodes = self.sampler.episodes
        return {
            "progress": asdict(self.progress),
            "model": dict(self.model.state_dict()),
            "algorithm": self.algorithm.state_dict(),
            "obs_moments": self.obs_moments and self.obs_moments.state_dict(),
            "return_moments": self.reward_scaler and self.reward_scaler.moments.state_dict(),
            "episodes": {"returns": list(episodes.returns), "lengths": list(episodes.lengths)},
            "action_rng": self.actor.rng.bit_generator.state,
        }
