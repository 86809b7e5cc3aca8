"""Playing a fixed number of episodes, apart from training."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from time import monotonic

import numpy as np

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo, require_playable
from rlkit.envs.local import local_vec_env
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.base import VecEnv
from rlkit.envs.video import Camera
from rlkit.errors import TrainingError
from rlkit.logs.writer import LogWriter
from rlkit.messages import logger
from rlkit.planning.sampling import env_copies
from rlkit.sampling.actors import Actor
from rlkit.sampling.choice import episodes_of, make_stepper
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episode, scores_of, summarize, under_policy
from rlkit.sampling.rollout import Poll
from rlkit.seeding import OwnGenerators, Stream, derive_seed, generator, seed_globals

_FIRST_SILENCE_S = 5.0


@dataclass(frozen=True)
class Played:
    """The results of evaluation episodes."""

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
        """`actors` are its own, one for each policy, on the models that are being trained."""
        self._config, self._seed = config.evaluation, config.seed
        self._source, self._env, self._actors = source, env, actors
        self._first_copy = env_copies(config)
        self._longest_silence_s = _FIRST_SILENCE_S

    def is_due(self, iteration: int, is_last: bool) -> bool:
        every = self._config.every_iterations
        return every is not None and (is_last or iteration % every == 0)

    def play(
        self, camera: Camera | None = None, poll: Poll = lambda: None, log: LogWriter | None = None
    ) -> Played:
        """Play the episodes, and write their steps to the `log` if there is one."""
        require_playable(self._env)
        count = self._source.fixed_copies or min(self._config.num_envs, self._config.episodes)
        seeds = [derive_seed(self._seed, Stream.EVALUATION, lane) for lane in range(count)]
        rng = generator(self._seed, Stream.EVALUATION)
        for actor in self._actors:
            actor.rng = rng
            actor.refresh()
        wrap = camera.point_at if camera else lambda env: env
        device = next((str(actor.model.device) for actor in self._actors), "cpu")
        with OwnGenerators(device).active():  # envs and custom distributions may draw from them
            seed_globals(seeds[0], device)
            envs = local_vec_env(self._source, seeds, self._env, True, wrap, self._first_copy)
            with closing(envs):
                return self._play(envs, camera, poll, log)

    def _play(
        self, envs: VecEnv, camera: Camera | None, poll: Poll, log: LogWriter | None
    ) -> Played:
        config, count = self._config, len(envs.obs)
        # Each copy owes a fixed number. Taking the first to finish would favour short episodes.
        owed = np.bincount(np.arange(config.episodes) % count, minlength=count)
        first_owed, played = owed[0], Played([], {spec.name: [] for spec in self._env.team})

        def ended(episode: Episode) -> None:
            if owed[episode.lane]:
                owed[episode.lane] -= 1
                played.episodes.append(episode)

        collectors = [
            Collector(
                spec,
                count,
                actor,
                played.by_policy[spec.name].append if spec.agents else ended,
            )
            for spec, actor in zip(self._env.policies, self._actors, strict=True)
        ]
        episodes = episodes_of(self._env, collectors, count, ended)
        stepper = make_stepper(self._env, envs, collectors, episodes)
        in_lockstep = self._source.config.is_batched
        started = monotonic()
        while owed.any():
            poll()
            if camera is not None and owed[0] == first_owed:
                camera.shoot()
            if (age := stepper.episodes.age[owed > 0].max()) >= config.max_steps:
                raise TrainingError(
                    f"An evaluation episode has not ended in evaluation.max_steps={age}. "
                    "End episodes with env.horizon, or raise the limit."
                )
            if monotonic() - started > self._longest_silence_s:
                self._report_progress(len(played.episodes), int(age))
            copies = np.flatnonzero(envs.ready & ((owed > 0) | in_lockstep))
            if log is not None:
                (collector,) = collectors
                collector.start = collector.tape.cursor.copy()
                collector.reserve(1)
                was_owed = owed > 0
            stepper.tick(copies, explore=not config.deterministic)
            if log is not None and (counts := collector.taken * was_owed).any():
                log.add_batch(collector.batch(counts, None))
        return played

    def _report_progress(self, episodes: int, steps: int) -> None:
        """Each report doubles the time until the next, so that regular evaluations fall silent."""
        self._longest_silence_s *= 2
        limit = (
            f" The env states no time limit, and evaluation.max_steps={self._config.max_steps} "
            "would be an error. If its episodes never end, set env.horizon."
        )
        logger.info(
            f"evaluating: {episodes} of {self._config.episodes} episodes have ended, and the "
            f"longest under way is at step {steps}.{'' if self._env.horizon else limit}"
        )


def _summarize(episodes: list[Episode]) -> dict[str, float]:
    return {"evaluation/episodes": len(episodes)} | summarize(scores_of(episodes), "evaluation/")
