"""Wrappers and options that quietly make a run's policy or returns mean something else."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlkit.envs.info import Caution
from rlkit.envs.vector.calls import layers_of_a_copy

NOT_SAVED = (
    "its statistics are not saved with the policy, which would act wrongly in evaluation and when "
    "loaded. Use env.normalize_obs=true in its place"
)
"""The one consequence for which a new run is refused."""
_SCALED = "the logged returns are of scaled rewards. env.normalize_reward=true leaves them raw"
_CLIPPED = "the logged returns are of clipped rewards, and are not the env's score. "
_LIVES = "each life counts as an episode, so the logged returns are not those of whole games"

# By name, which covers Gymnasium's single and vector wrappers and Stable-Baselines3's.
_WRAPPERS = {
    "NormalizeObservation": NOT_SAVED,
    "NormalizeReward": _SCALED,
    "ClipReward": _CLIPPED + "env.clip_reward leaves them raw",
    "ClipRewardEnv": _CLIPPED + "env.clip_reward leaves them raw",
    "EpisodicLifeEnv": _LIVES,
}
# ALE's, and EnvPool's.
_OPTIONS = {
    "reward_clipping": _CLIPPED + "Set it to false, and env.clip_reward=1",
    "reward_clip": _CLIPPED + "Set it to false, and env.clip_reward=1",
    "episodic_life": _LIVES,
}


def cautions(env: Any, options: Mapping[str, Any]) -> Iterator[Caution]:
    """`options` are those that the env was made with, defaults included."""
    for layer in layers_of_a_copy(env):
        name = type(layer).__name__
        for kind in type(layer).__mro__:
            if kind.__name__ in _WRAPPERS:
                yield "env.wrappers", name, _WRAPPERS[kind.__name__]
        if name == "AtariPreprocessing" and layer.terminal_on_life_loss:
            yield "env.wrappers", name, _LIVES
    for name, consequence in _OPTIONS.items():
        if options.get(name) is True:
            yield f"env.kwargs.{name}", True, consequence
