"""Playing a fixed number of episodes, apart from training."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch

from rlkit.config.schema import Config
from rlkit.data.tape import Tape
from rlkit.data.views import acting_inputs, longest_history
from rlkit.envs.info import EnvInfo
from rlkit.envs.lanes import local_lanes
from rlkit.envs.source import EnvSource
from rlkit.envs.vector import Lanes
from rlkit.envs.video import Camera
from rlkit.errors import TrainingError
from rlkit.models.actor import Actor
from rlkit.sampling import checks
from rlkit.sampling.episodes import Episode, Episodes
from rlkit.seeding import Stream, derive_seed, generator, seed_globals


class Evaluator:
    """Every evaluation starts from the same seeds, and changes nothing that training sees."""

    def __init__(self, config: Config, source: EnvSource, env: EnvInfo, actor: Actor) -> None:
        """`actor` is its own, on the model that is being trained."""
        self._config, self._seed = config.evaluation, config.seed
        self._source, self._env, self._actor = source, env, actor

    def is_due(self, iteration: int, is_last: bool) -> bool:
        every = self._config.every_iterations
        return every is not None and (is_last or iteration % every == 0)

    def play(self, camera: Camera | None = None) -> list[Episode]:
        count = min(self._config.num_envs, self._config.episodes)
        seeds = [derive_seed(self._seed, Stream.EVALUATION, lane) for lane in range(count)]
        self._actor.rng = generator(self._seed, Stream.EVALUATION)
        self._actor.refresh()
        wrap = camera.point_at if camera else lambda env: env
        with (
            _own_global_generators(seeds[0]),
            closing(local_lanes(self._source, seeds, self._env, True, wrap)) as envs,
        ):
            return self._play(envs, camera)

    def _play(self, envs: Lanes, camera: Camera | None) -> list[Episode]:
        actor, codec, count = self._actor, self._env.observations, len(envs.obs)
        # Each copy owes a fixed number. Taking the first to finish would favour short episodes.
        owed = np.bincount(np.arange(self._config.episodes) % count)
        first_owed, played = owed[0], []

        def ended(episode: Episode) -> None:
            if owed[episode.lane]:
                owed[episode.lane] -= 1
                played.append(episode)

        episodes, in_lockstep = Episodes(count, ended), self._source.config.vectorize == "native"
        history = longest_history(actor.views.values())
        tape = Tape(actor.tape_columns, count, history + 1)
        while owed.any():
            if camera is not None and owed[0] == first_owed:
                camera.shoot()
            lanes = np.flatnonzero(envs.ready & ((owed > 0) | in_lockstep))
            rows, obs, age = tape.cursor[lanes], envs.obs[lanes], episodes.age[lanes]
            if age[owed[lanes] > 0].max(initial=0) >= self._config.max_steps:
                raise TrainingError(
                    f"An evaluation episode has not ended in evaluation.max_steps={age.max()}. "
                    "End episodes with env.horizon, or raise the limit."
                )
            checks.check_observations(lanes, obs, codec)
            checks.check_masks(lanes, obs, codec)
            inputs = acting_inputs(tape, actor.views, lanes, rows, obs, age)
            row = actor.act(inputs, explore=not self._config.deterministic)
            outcome = envs.step(lanes, row["action"])
            checks.check_rewards(lanes, outcome.reward)
            tape.write(
                tape.slots(lanes, rows), row | {"obs": obs, "age": age, "reward": outcome.reward}
            )
            tape.cursor[lanes] += 1
            episodes.record(lanes, outcome)
        return played


def summarize(episodes: list[Episode]) -> dict[str, float]:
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
