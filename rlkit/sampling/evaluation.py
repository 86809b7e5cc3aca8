"""Playing a fixed number of episodes, apart from training."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.lanes import local_lanes
from rlkit.envs.source import EnvSource
from rlkit.envs.vector import Lanes
from rlkit.envs.video import Camera
from rlkit.errors import TrainingError
from rlkit.models.actor import Actor
from rlkit.sampling.episodes import Episode, under_policy
from rlkit.sampling.stage import episodes_of, make_stage
from rlkit.sampling.track import Track
from rlkit.seeding import Stream, derive_seed, generator, seed_globals


@dataclass(frozen=True)
class Played:
    episodes: list[Episode]
    by_policy: dict[str, list[Episode]]
    """With several agents, the episodes of each policy's."""

    def summary(self) -> dict[str, float]:
        metrics = _summarize(self.episodes)
        for policy, episodes in self.by_policy.items():
            metrics |= under_policy(policy, _summarize(episodes)) if episodes else {}
        return metrics


class Evaluator:
    """Every evaluation starts from the same seeds, and changes nothing that training sees."""

    def __init__(
        self, config: Config, source: EnvSource, env: EnvInfo, actors: Sequence[Actor]
    ) -> None:
        """`actors` are its own, one for each role, on the models that are being trained."""
        self._config, self._seed = config.evaluation, config.seed
        self._source, self._env, self._actors = source, env, actors

    def is_due(self, iteration: int, is_last: bool) -> bool:
        every = self._config.every_iterations
        return every is not None and (is_last or iteration % every == 0)

    def play(self, camera: Camera | None = None) -> Played:
        count = min(self._config.num_envs, self._config.episodes)
        seeds = [derive_seed(self._seed, Stream.EVALUATION, lane) for lane in range(count)]
        rng = generator(self._seed, Stream.EVALUATION)
        for actor in self._actors:
            actor.rng = rng
            actor.refresh()
        wrap = camera.point_at if camera else lambda env: env
        with (
            _own_global_generators(seeds[0]),
            closing(local_lanes(self._source, seeds, self._env, True, wrap)) as envs,
        ):
            return self._play(envs, camera)

    def _play(self, envs: Lanes, camera: Camera | None) -> Played:
        config, count = self._config, len(envs.obs)
        # Each copy owes a fixed number. Taking the first to finish would favour short episodes.
        owed = np.bincount(np.arange(config.episodes) % count)
        first_owed, played = owed[0], Played([], {role.policy: [] for role in self._env.team})

        def ended(episode: Episode) -> None:
            if owed[episode.lane]:
                owed[episode.lane] -= 1
                played.episodes.append(episode)

        tracks = [
            Track(
                role,
                count,
                actor,
                {},
                played.by_policy[role.policy].append if role.agents else ended,
            )
            for role, actor in zip(self._env.roles, self._actors, strict=True)
        ]
        stage = make_stage(envs, tracks, episodes_of(tracks, ended))
        in_lockstep = self._source.config.is_batched
        while owed.any():
            if camera is not None and owed[0] == first_owed:
                camera.shoot()
            if (age := stage.episodes.age[owed > 0].max()) >= config.max_steps:
                raise TrainingError(
                    f"An evaluation episode has not ended in evaluation.max_steps={age}. "
                    "End episodes with env.horizon, or raise the limit."
                )
            copies = np.flatnonzero(envs.ready & ((owed > 0) | in_lockstep))
            stage.tick(copies, explore=not config.deterministic)
        return played


def _summarize(episodes: list[Episode]) -> dict[str, float]:
    returns = np.array([episode.total_reward for episode in episodes])
    return {
        "evaluation/episodes": len(episodes),
        "evaluation/return_mean": float(returns.mean()),
        "evaluation/return_std": float(returns.std()),
        "evaluation/length_mean": float(np.mean([episode.length for episode in episodes])),
    }


@contextmanager
def _own_global_generators(seed: int) -> Iterator[None]:
    """Envs and custom distributions may draw from these."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        seed_globals(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
