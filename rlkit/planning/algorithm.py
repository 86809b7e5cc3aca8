"""What algorithms and their heads declare, and the check of a config against that."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from gymnasium import Space

from rlkit.config import rules
from rlkit.config.keys import DEFAULTS, KEYS, unknown_key, value_of
from rlkit.config.rules import spell
from rlkit.config.schema import AlgorithmConfig, Config
from rlkit.errors import ConfigError

_ALWAYS = "name", "custom_config", "train_batch_size", "gamma"
_WITHOUT_REPLAY = {
    "head": ("advantage_estimator", "normalize_advantages"),
    "derived": ("advantage_estimator",),
    None: (),
}
_REPLAY = (
    *("num_steps_sampled_before_learning_starts", "replay_ratio"),
    *("buffer_size", "steps_per_iteration", "n_step", "hindsight", "hindsight_goals"),
)
EPOCH_KEYS = (
    *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
    "gae_lambda",
)
_LARGEST_INTEGER = 10**15
Spec = TypeVar("Spec", "AlgorithmSpec", "HeadsSpec")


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
class HeadsSpec:
    """Describes a kind of heads to the planner, which refuses by name what they do not support.

    A subclass of `Heads` gives it as its attribute `spec`. To keep the class from being imported
    until it is used, register a spec whose `make` names it.
    """

    make: str | Callable[..., Any] = ""
    """The class, or `module:Class`."""
    _: KW_ONLY
    actions: Literal["any", "discrete", "bounded"] = "any"
    """The actions that they take: `any`, one `discrete` choice, or `bounded` Boxes."""
    value: Literal["head", "derived"] | None = None
    """`head` gives the network a value head, and `derived` takes the value from `Heads.value`."""
    keys: Sequence[str | Key] = ()
    """The `algorithm.` keys that they read. Any algorithm with these heads has them."""
    exploration: Literal["epsilon", "action_noise"] | None = None
    """The `algorithm.` key whose schedule they explore by."""
    points: bool = False
    """Whether they can take an output for each item, for one action that points."""
    takes_sde: bool = False
    """Whether `model.use_sde` may give their Gaussian, plain or squashed, its deviations."""
    is_standard: bool = False
    """Whether they have a value head and the standard distribution. Then `model.distribution`, a
    whole model's own, or that of dependent actions may take their place."""

    def __post_init__(self) -> None:
        if self.actions not in ("any", "discrete", "bounded") or self.value not in _WITHOUT_REPLAY:
            raise ValueError(f"{self} has an unknown kind of actions or of value.")
        if (self.is_standard and self.value != "head") or (self.points and self.value == "head"):
            raise ValueError("With a value head, and only then, is_standard stands for points.")
        _require_known(self.keys)


@dataclass(frozen=True)
class AlgorithmSpec:
    """Describes an algorithm to the planner: its keys, its heads and what it supports.

    A class gives it as its attribute `spec`. To keep a class from being imported until it is used,
    register a spec whose `make` names it.
    """

    make: str | Callable[..., Any] = ""
    """The class, or `module:Class`. It is called with the run and `algorithm.custom_config`."""
    _: KW_ONLY
    policy: str = "actor_critic"
    """Its heads: `actor_critic`, `q`, `squashed`, `categorical`, `deterministic`, or a plugin's."""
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
    check: Callable[[Config, Space[Any]], None] | None = None
    """Called while planning, with the config and the observation space, to raise a ConfigError."""
    _heads: HeadsSpec | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.replay is None:
            object.__setattr__(self, "replay", self.policy != "actor_critic" or self.offline)
        if self.offline and not self.replay:
            raise ValueError("An offline algorithm learns from draws: leave replay out.")
        _require_known(self.keys)
        if self.centralized and not self.replay:
            raise ValueError("A centralized algorithm learns from replay: set replay=True.")

    def with_heads(self, heads: HeadsSpec) -> "AlgorithmSpec":
        """Return it with the registered heads that its `policy` names, and with their keys."""
        explores = [heads.exploration] if heads.exploration else []
        return replace(self, _heads=heads, keys=(*self.keys, *heads.keys, *explores))

    @property
    def heads(self) -> HeadsSpec:
        assert self._heads is not None
        return self._heads

    @property
    def estimates_advantages(self) -> bool:
        return not self.replay and self.heads.value is not None

    @property
    def recomputes_what_it_sampled(self) -> bool:
        """Whether training starts from the log-probabilities with which the policy acted."""
        return self.heads.value == "head" and not self.replay

    @property
    def takes_options(self) -> bool:
        return isinstance(self.make, str) or len(inspect.signature(self.make).parameters) > 1

    def reads(self, name: str) -> bool:
        if self.values_actions and name == "normalize_advantages":
            return False
        family = _REPLAY if self.replay else _WITHOUT_REPLAY[self.heads.value]
        return name in (*_ALWAYS, *family, *self.keys)


def spec_of(found: Any, kind: type[Spec]) -> Spec | None:
    """Return a registered spec, or that of a registered class with the class as its `make`."""
    if isinstance(found, kind):
        return found
    declared = getattr(getattr(found, "func", found), "spec", None)
    return replace(declared, make=found) if isinstance(declared, kind) else None


def check_algorithm(
    config: Config, found: Any, named: Collection[str], find_heads: Callable[[str], HeadsSpec]
) -> tuple[Config, AlgorithmSpec]:
    """Return the algorithm's spec, and the config with that spec's own keys filled in.

    `named` has the keys that the user gave.
    """
    spec = spec_of(found, AlgorithmSpec) or AlgorithmSpec(found, keys=EPOCH_KEYS)
    if not (callable(spec.make) or (isinstance(spec.make, str) and spec.make)):
        raise ConfigError(
            f"algorithm.name={config.algorithm.name} cannot be called with the run. Give the "
            "algorithm's class, or an rlkit.AlgorithmSpec whose first argument is that class."
        )
    spec = spec.with_heads(find_heads(spec.policy))
    if spec.replay and spec.heads.value == "head" and "gae_lambda" in spec.keys:
        raise ConfigError(
            f"algorithm.name={config.algorithm.name} reads gae_lambda, but learns from replay, "
            f"whose draws have no advantages. Give its AlgorithmSpec replay=False."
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


def _require_known(keys: Sequence[str | Key]) -> None:
    for name in keys:
        if isinstance(name, str) and f"algorithm.{name}" not in KEYS:
            raise ValueError(f"There is no key algorithm.{name}. Declare it with rlkit.Key.")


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
