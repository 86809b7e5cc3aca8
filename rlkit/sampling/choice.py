"""The choice of an env stepper."""

from collections.abc import Callable, Sequence

from rlkit.envs.info import EnvInfo
from rlkit.envs.vector.base import VecEnv
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.stepper import EnvStepper, SingleAgentStepper
from rlkit.sampling.team_stepper import TeamStepper


def episodes_of(
    env: EnvInfo,
    collectors: Sequence[Collector],
    copies: int,
    on_end: Callable[..., None] | None = None,
) -> Episodes:
    """The env's own episodes: those of its only agent, or of all its agents together."""
    return Episodes(copies, on_end, env) if env.cast else collectors[0].episodes


def make_stepper(
    env: EnvInfo,
    envs: VecEnv,
    collectors: Sequence[Collector],
    episodes: Episodes,
    whole_episodes: bool = False,
) -> EnvStepper:
    parts = envs, collectors, episodes, whole_episodes
    stepper = TeamStepper(env, *parts) if env.cast else SingleAgentStepper(*parts)
    with stepper.bad_steps_explained():
        stepper.observe()
    return stepper
