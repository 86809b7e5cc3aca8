"""What an algorithm declares about itself, and the check of a config against that."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal

from rlkit.config import rules
from rlkit.config.keys import DEFAULTS, KEYS, unknown_key, value_of
from rlkit.config.rules import spell
from rlkit.config.schema import AlgorithmConfig, Config
from rlkit.errors import ConfigError

PolicyKind = Literal["actor_critic", "q", "squashed", "categorical", "deterministic"]

_ALWAYS = "name", "custom_config", "train_batch_size", "gamma"
_WITHOUT_REPLAY = {
    "actor_critic": ("advantage_estimator", "normalize_advantages"),
    "q": ("advantage_estimator",),
}
_REPLAY = (
    *("num_steps_sampled_before_learning_starts", "replay_ratio"),
    *("buffer_size", "steps_per_iteration", "n_step", "hindsight", "hindsight_goals"),
)
_BY_POLICY = {
    "actor_critic": (),
    "q": ("epsilon", "dueling"),
    "squashed": (),
    "categorical": (),
    "deterministic": ("action_noise",),
}
EPOCH_KEYS = (
    *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
    "gae_lambda",
)
_LARGEST_INTEGER = 10**15


@dataclass(frozen=True)
class Key:
    """A config key that an algorithm declares: `algorithm.NAME`, with the type of its default."""

    name: str
    """The key's name, without `algorithm.`."""
    default: bool | int | float | str
    """Its value unless the user sets it."""
    _: KW_ONLY
    low: float = -math.inf
    """The lowest allowed number."""
    high: float = math.inf
    """The highest allowed number."""
    choices: Sequence[str] = ()
    """The allowed values of a string. If there are none, any is allowed."""

    def __post_init__(self) -> None:
        if self.name in {entry.name for entry in fields(AlgorithmConfig)}:
            raise ValueError(f"algorithm.{self.name} exists already. List its name in keys.")
        if not self.name.isidentifier() or type(self.default) not in (bool, int, float, str):
            raise ValueError(f"{self} needs an identifier, and a bool, int, float or str default.")

    def convert(self, value: Any) -> Any:
        low, high = self.low, self.high
        match self.default:
            case bool():
                rule = rules.FLAG
            case int():
                rule = rules.integer(
                    int(max(low, -_LARGEST_INTEGER)), int(min(high, _LARGEST_INTEGER))
                )
            case float():
                rule = rules.number(low, high)
            case _:
                rule = rules.choice(*self.choices) if self.choices else rules.TEXT
        return rule.check(f"algorithm.{self.name}", value)


@dataclass(frozen=True)
class AlgorithmSpec:
    """Describes an algorithm to the planner: its keys, its heads and what it supports.

    A class gives it as its attribute `spec`. To keep a class from being imported until it is used,
    register a spec whose `make` names it.
    """

    make: str | Callable[..., Any] = ""
    """The class, or `module:Class`. It is called with the run and `algorithm.custom_config`."""
    _: KW_ONLY
    policy: PolicyKind = "actor_critic"
    """The kind of policy: `actor_critic`, `q`, `squashed`, `categorical` or `deterministic`."""
    replay: bool | None = None
    """Whether it learns from draws of a buffer. By default, all but an online `actor_critic` do."""
    keys: Sequence[str | Key] = ()
    """The `algorithm.` keys that it reads, besides those that come with its heads and replay."""
    centralized: bool = False
    """Whether it needs the steps of a policy's agents side by side, and their global state."""
    reads_state: bool = True
    """False if it is `centralized` and has no use for that state, which is then not stored."""
    data_parallel: bool = False
    """Whether it can have several learners: it trains only by `run.step`, on every minibatch."""
    capturable: bool | None = None
    """False never captures its `step`. True makes it a notice if that cannot be captured."""
    for_discrete_actions: str | None = None
    """The name of an algorithm with the same keys, which takes its place for Discrete actions."""
    offline: bool = False
    """Whether it can learn from the logs in `data.path` alone. It then gets them as draws."""
    values_actions: bool = False
    """Whether an `actor_critic` learns a value for each Discrete action, and not by advantages."""

    def __post_init__(self) -> None:
        if self.policy not in _BY_POLICY:
            raise ValueError(f"An algorithm's policy is one of {', '.join(_BY_POLICY)}.")
        if self.replay is None:
            object.__setattr__(self, "replay", self.policy != "actor_critic" or self.offline)
        if self.offline and not self.replay:
            raise ValueError("An offline algorithm learns from draws: leave replay out.")
        for name in self.keys:
            if isinstance(name, str) and f"algorithm.{name}" not in KEYS:
                raise ValueError(f"There is no key algorithm.{name}. Declare it with rlkit.Key.")
        if self.centralized and not self.replay:
            raise ValueError("A centralized algorithm learns from replay: set replay=True.")

    @property
    def estimates_advantages(self) -> bool:
        return not self.replay and self.policy in _WITHOUT_REPLAY

    @property
    def recomputes_what_it_sampled(self) -> bool:
        """Whether training starts from the log-probabilities with which the policy acted."""
        return self.policy == "actor_critic" and not self.replay

    @property
    def takes_options(self) -> bool:
        return isinstance(self.make, str) or len(inspect.signature(self.make).parameters) > 1

    def reads(self, name: str) -> bool:
        if self.values_actions and name == "normalize_advantages":
            return False
        family = _REPLAY if self.replay else _WITHOUT_REPLAY.get(self.policy, ())
        return name in (*_ALWAYS, *family, *_BY_POLICY[self.policy], *self.keys)


def check_algorithm(
    config: Config, found: Any, named: Collection[str]
) -> tuple[Config, AlgorithmSpec]:
    """Return the algorithm's spec, and the config with that spec's own keys filled in.

    `named` has the keys that the user gave.
    """
    declared = getattr(getattr(found, "func", found), "spec", None)
    if isinstance(found, AlgorithmSpec):
        spec = found
    elif isinstance(declared, AlgorithmSpec):
        spec = replace(declared, make=found)
    else:
        spec = AlgorithmSpec(found, keys=EPOCH_KEYS)
    if not (callable(spec.make) or (isinstance(spec.make, str) and spec.make)):
        raise ConfigError(
            f"algorithm.name={config.algorithm.name} cannot be called with the run. Give the "
            "algorithm's class, or an rlkit.AlgorithmSpec whose first argument is that class."
        )
    if config.optimizer.schedule == "adaptive_kl":
        spec = replace(spec, keys=(*spec.keys, "kl_target"))
    config = _with_own_keys(config, spec)
    _refuse_unread_keys(config, spec, named)
    return config, spec


def state_needed_by(config: Config, algorithm: AlgorithmSpec) -> str | None:
    if algorithm.centralized and algorithm.reads_state:
        return f"algorithm.name={config.algorithm.name}"
    return "multi_agent.critic=central" if config.multi_agent.critic == "central" else None


def _with_own_keys(config: Config, spec: AlgorithmSpec) -> Config:
    own, given = {k.name: k for k in spec.keys if isinstance(k, Key)}, config.algorithm.declared
    known = [f"algorithm.{name}" for name in own]
    if unknown := [unknown_key(f"algorithm.{name}", known) for name in given if name not in own]:
        raise ConfigError("\n".join(unknown))
    values = {name: key.convert(given.get(name, key.default)) for name, key in own.items()}
    return replace(config, algorithm=replace(config.algorithm, declared=values))


def _refuse_unread_keys(config: Config, algorithm: AlgorithmSpec, named: Collection[str]) -> None:
    """Refuse keys that the user set and that the algorithm does not read."""
    unread = [
        f"{key}={spell(value_of(config, key))}"
        for key in KEYS
        if (name := key.removeprefix("algorithm.")) != key
        and not algorithm.reads(name)
        and (key in named or value_of(config, key) != value_of(DEFAULTS, key))
    ]
    if unread:
        raise ConfigError(
            f"algorithm.name={config.algorithm.name} does not use {', '.join(unread)}. Remove "
            f"{'them' if unread[1:] else 'it'}, from the experiment too if it was written for "
            "another algorithm. An algorithm of your own lists the keys that it reads in its spec."
        )
