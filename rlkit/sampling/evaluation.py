"""Playing a fixed number of episodes, apart from training."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from time import monotonic

import numpy as np

from rlkit.config.schema import Config
from rlkit.envs.compiled import EnvMismatchError
from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.asynchronous import AsyncPort, Loan
from rlkit.envs.vector.port import Port
from rlkit.envs.video import Camera
from rlkit.errors import TrainingError
from rlkit.logs.writer import LogWriter
from rlkit.messages import logger
from rlkit.planning.sampling import env_copies
from rlkit.sampling.actors import Actor
from rlkit.sampling.choice import episodes_of, make_tick, open_port
from rlkit.sampling.collector import Collector
from rlkit.sampling.driver import Driver, Poll
from rlkit.sampling.episodes import Episode, scores_of, summarize, under_policy
from rlkit.sampling.quotas import Stint
from rlkit.sampling.tick import Tick
from rlkit.seeding import OwnGenerators, Stream, derive_seed, generator, seed_globals

_FIRST_SILENCE_S, _TICKS_AT_ONCE = 5.0, 16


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
        self._config, self._seed, self._is_fast = config.evaluation, config.seed, config.fast_path
        self._source, self._env, self._actors = source, env, actors
        self._first_copy = env_copies(config)
        self._leaves_whole_episodes = config.batch_mode.name == "complete_episodes"
        self._longest_silence_s = _FIRST_SILENCE_S
        self._tick: Tick | None = None
        """It is kept, with its recordings, from one evaluation to the next."""
        self._ended: list[Episode] = []
        self._by_policy: dict[str, list[Episode]] = {spec.name: [] for spec in env.team}

    def is_due(self, iteration: int, is_last: bool) -> bool:
        every = self._config.every_iterations
        return every is not None and (is_last or iteration % every == 0)

    def play(
        self,
        camera: Camera | None = None,
        poll: Poll = lambda: None,
        log: LogWriter | None = None,
        lender: AsyncPort | None = None,
    ) -> Played:
        """Play in new envs or in the `lender`'s, and write the steps to any `log`."""
        with suppress(EnvMismatchError):  # after which the envs are in Python
            return self._open_and_play(camera, poll, log, lender)
        return self._open_and_play(camera, poll, log, lender)

    def _open_and_play(
        self, camera: Camera | None, poll: Poll, log: LogWriter | None, lender: AsyncPort | None
    ) -> Played:
        count = lender.buffers.copies if lender else self._source.fixed_copies
        count = count or min(self._config.num_envs, self._config.episodes)
        seeds = [derive_seed(self._seed, Stream.EVALUATION, lane) for lane in range(count)]
        tick = self._tick = self._tick or self._make_tick(count)
        self._start_afresh(tick)
        wrap = camera.point_at if camera else lambda env: env
        device = next((str(actor.model.device) for actor in self._actors), "cpu")
        with OwnGenerators(device).active():  # envs and custom distributions may draw from them
            seed_globals(seeds[0], device)
            making = self._source, self._env, tick.buffers, True, seeds, wrap, self._first_copy
            with ExitStack() as opened:
                port: Port
                if lender is None:
                    port = open_port(*making, is_training=False)
                else:
                    port = AsyncPort(self._env, tick.buffers, True, Loan(lender), 0, ())
                opened.callback(port.close)
                driver = Driver(tick, port, _TICKS_AT_ONCE, scores_at_once=True)
                opened.pop_all()
            with closing(driver):
                return self._play(driver, camera, poll, log)

    def close(self) -> None:
        for actor in self._actors:
            actor.close()
        if self._tick is not None:
            self._tick.close()

    def _make_tick(self, count: int) -> Tick:
        collectors = [
            Collector(spec, count, actor, self._by_policy.get(spec.name, self._ended).append)
            for spec, actor in zip(self._env.policies, self._actors, strict=True)
        ]
        for collector in collectors:
            collector.reserve(_TICKS_AT_ONCE, _TICKS_AT_ONCE)
        episodes = episodes_of(self._env, collectors, count, self._ended.append)
        return make_tick(
            self._env, collectors, episodes, not self._config.deterministic, self._is_fast
        )

    def _start_afresh(self, tick: Tick) -> None:
        rng, tick.steps[:], tick.before[:] = generator(self._seed, Stream.EVALUATION), 0, 0
        for collector in tick.collectors:
            collector.actor.rng = rng
            collector.seed_noise(rng)
            collector.actor.refresh()
        for episodes in tick.all_episodes:  # an evaluation may have been interrupted
            episodes.restart(slice(None))
            episodes.taken, episodes.unpaid = [], {}
        for played in (self._ended, *self._by_policy.values()):
            played.clear()

    def _play(
        self, driver: Driver, camera: Camera | None, poll: Poll, log: LogWriter | None
    ) -> Played:
        config, tick, count = self._config, driver.tick, len(driver.tick.steps)
        # Each copy owes a fixed number. Taking the first to finish would favour short episodes.
        owed = np.bincount(np.arange(config.episodes) % count, minlength=count)
        if not self._env.traits.has_fixed_copies:  # and then the first to start are taken
            owed[:] = config.episodes
        first_owed, played, started = owed[0], list[Episode](), monotonic()

        def poll_and_report() -> None:
            poll()
            if monotonic() - started > self._longest_silence_s:
                self._report_progress(len(played), int(tick.episodes.age[owed > 0].max()))

        while len(played) < config.episodes:
            is_owed = owed > 0
            if is_filming := camera is not None and owed[0] == first_owed:
                camera.shoot()
            if (age := int(tick.episodes.age[is_owed].max())) >= config.max_steps:
                raise TrainingError(
                    f"An evaluation episode has not ended in evaluation.max_steps={age}. "
                    "End episodes with env.horizon, or raise the limit."
                )
            for collector in tick.collectors:
                collector.start_counting()
            ticks = 1 if is_filming else min(_TICKS_AT_ONCE, config.max_steps - age)
            wanted = is_owed | self._source.config.is_batched
            if isinstance(driver.port, AsyncPort) and not self._env.traits.has_fixed_copies:
                wanted = self._admitted(driver.port, tick, config.episodes - len(played))
            driver.run(Stint(wanted, ticks, True), poll_and_report)
            if log is not None and (counts := tick.collectors[0].taken * is_owed).any():
                log.add_batch(tick.collectors[0].batch(counts, None))
            while self._ended:
                if owed[(episode := self._ended.pop(0)).lane]:
                    owed[episode.lane] -= 1
                    played.append(episode)
        return Played(played, {name: list(own) for name, own in self._by_policy.items()})

    def _admitted(self, port: AsyncPort, tick: Tick, lacking: int) -> np.ndarray:
        """Return the copies to answer. Of the episodes that start, only those lacking will count.

        The others wait, unless all is silent: one caller may step several episodes together.
        """
        has_begun, counts = (tick.episodes.age > 0) | port.under_way, ~port.is_partial
        spare = (port.buffers.ready & ~has_begun & counts).nonzero()[0]
        spare, wanted = spare[lacking - (has_begun & counts).sum() :], np.ones_like(counts)
        if self._leaves_whole_episodes or not port.is_silent:
            wanted[spare] = False
        else:
            port.is_partial[spare] = True
        return wanted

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
