"""What an algorithm declares about itself."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from rlkit.config.keys import DEFAULTS, KEYS, spell, value_of
from rlkit.config.schema import Config
from rlkit.errors import ConfigError

PolicyKind = Literal["actor_critic", "q", "squashed", "deterministic"]

_ALWAYS = "name", "custom_config", "train_batch_size", "gamma"
_ON_POLICY = "advantage_estimator", "normalize_advantages"
_REPLAY = (
    *("num_steps_sampled_before_learning_starts", "replay_ratio"),
    *("buffer_size", "steps_per_iteration", "n_step"),
)
_BY_POLICY = {
    "actor_critic": (),
    "q": ("epsilon", "dueling"),
    "squashed": (),
    "deterministic": ("action_noise",),
}
EPOCH_KEYS = (
    *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
    "gae_lambda",
)
CLIPPING_KEYS = "clip_param", "vf_clip_range", "kl_coeff", "kl_target", "target_kl"
WEIGHT_KEYS = "vf_loss_coeff", "entropy_coeff", "entropy_schedule"
PRIORITY_KEYS = "prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"


@dataclass(frozen=True)
class AlgorithmSpec:
    """All that a plan needs to know about an algorithm, without importing it."""

    make: str | Callable[..., Any]
    """The class, or `module:Class`. It is called with the run and `algorithm.custom_config`."""
    _: KW_ONLY
    policy: PolicyKind = "actor_critic"
    """The model's heads. An `actor_critic` learns from each batch, and the others from replay."""
    keys: Sequence[str] = ()
    """The `algorithm.` keys that it reads, besides those that come with its kind of policy."""
    centralized: bool = False
    """Whether it needs the global state, and the steps of a policy's agents side by side."""
    data_parallel: bool = False
    """Whether it can have several learners: it trains only by `run.step`, on every minibatch."""

    def __post_init__(self) -> None:
        if self.policy not in _BY_POLICY:
            raise ValueError(f"An algorithm's policy is one of {', '.join(_BY_POLICY)}.")
        for name in self.keys:
            if f"algorithm.{name}" not in KEYS:
                raise ValueError(f"There is no key algorithm.{name}. Use algorithm.custom_config.")
        if self.centralized and not self.replay:
            raise ValueError("A centralized algorithm learns from replay: choose another policy.")

    @property
    def replay(self) -> bool:
        return self.policy != "actor_critic"

    def reads(self, name: str) -> bool:
        family = _REPLAY if self.replay else _ON_POLICY
        return name in (*_ALWAYS, *family, *_BY_POLICY[self.policy], *self.keys)


def state_needed_by(config: Config, algorithm: AlgorithmSpec) -> str | None:
    if algorithm.centralized:
        return f"algorithm.name={config.algorithm.name}"
    return "multi_agent.critic=central" if config.multi_agent.critic == "central" else None


def refuse_unread_keys(
    config: Config, algorithm: AlgorithmSpec, named: Collection[str], tolerated: Collection[str]
) -> None:
    """A key counts as set if the user `named` it, or if it is not at its default."""
    unread = [
        f"{key}={spell(value_of(config, key))}"
        for key in KEYS
        if (name := key.removeprefix("algorithm.")) != key
        and not (algorithm.reads(name) or name in tolerated)
        and (key in named or value_of(config, key) != value_of(DEFAULTS, key))
    ]
    if unread:
        raise ConfigError(
            f"algorithm.name={config.algorithm.name} does not use {', '.join(unread)}. Remove "
            f"{'them' if unread[1:] else 'it'}, from the experiment too if it was written for "
            "another algorithm."
        )
