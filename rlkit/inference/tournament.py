"""A round robin: every pair of players meets from both seats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path

import numpy as np

from rlkit.config.schema import Config, EvaluationConfig, MultiAgentConfig
from rlkit.config.trust import MODEL_CODE
from rlkit.envs.info import PlayerSpec, PolicySpec
from rlkit.envs.multi_agent.players import RANDOM, Player
from rlkit.errors import ConfigError
from rlkit.inference.loading import Saved, open_saved
from rlkit.job import find_source
from rlkit.models.network import PolicyNetwork
from rlkit.plugins.registry import Registry
from rlkit.references import short_name
from rlkit.sampling.actors import Actor
from rlkit.sampling.evaluation import Evaluator
from rlkit.seeding import Stream, derive_seed, generator

_KEY, _COPIES = "tournament.players", 64
_SIDES = "first", "second"


@dataclass
class Entrant:
    """One player in a tournament."""

    name: str
    code: str | None = None
    """Of a scripted player."""
    saved: Saved | None = None
    policy: str | None = None
    """Which of the checkpoint's, if that was said."""
    snapshot: int | None = None
    """The step of one in the checkpoint's pool."""
    _networks: dict[str, PolicyNetwork] = field(default_factory=dict)

    @classmethod
    def named(cls, text: str, asked: Config) -> "Entrant":
        """`random`, a checkpoint with or without `@POLICY`, or a `module:function`."""
        path, _, policy = text.rpartition("@") if not Path(text).exists() else (text, "", "")
        if text != RANDOM and path and Path(path).exists():
            return cls(text, saved=open_saved(path, asked), policy=policy or None)
        if text != RANDOM and ":" not in text:
            raise ConfigError(
                f"{_KEY}: {text} is not {RANDOM}, a module:function, a run or a file."
            )
        return cls(short_name(text), code=text)

    def policy_for(self, agent: str) -> str:
        """Return the only trained one, or else the one that played this agent."""
        assert self.saved is not None
        is_alone = sum(not policy["frozen"] for policy in self.saved.policies.values()) == 1
        return self.saved.choose(self.policy or (None if is_alone else agent))

    def actor_for(self, spec: PolicySpec, config: Config) -> Actor:
        assert self.saved is not None
        name = self.policy_for(str(spec.agents[0]))
        self.saved.require_fit(name, spec.env, config.env.id)
        if name not in self._networks:
            asked = Config(plugins=self.saved.asked.plugins, trust_code=config.trust_code)
            own = self.saved.config_with(asked, (), MODEL_CODE)
            network = self._networks[name] = self.saved.network(name, own)
            if self.snapshot is not None:
                network.load_weights(self.saved.content["pool"][self.snapshot]["weights"])
        return Actor(self._networks[name], generator(config.seed, Stream.EVALUATION))


def ladder(saved: Saved) -> Iterator[Entrant]:
    """Yield a checkpoint's snapshots, oldest first, and then its policy."""
    last = saved.content["progress"]["timesteps"]
    for steps in saved.content.get("pool", ()):
        if steps != last:
            yield Entrant(f"step {steps:,}", saved=saved, snapshot=steps)
    yield Entrant(f"step {last:,}", saved=saved)


class Tournament:
    """Everything that could be wrong with a player shows when this is made."""

    def __init__(self, config: Config, entrants: Sequence[Entrant]) -> None:
        self._config, self._entrants = config, entrants
        self._registry = Registry(config.plugins)
        plain = replace(config, multi_agent=MultiAgentConfig(sharing="separate"))
        env = find_source(plain, self._registry, {}, "cpu").describe(1, config.seed)
        if len(env.team) != 2:
            raise ConfigError(
                f"command=tournament is for two agents, and env.id={config.env.id} has "
                f"{len(env.policies)}."
            )
        self.agents = [str(spec.agents[0]) for spec in env.team]
        for entrant in entrants:
            if entrant.code:
                Player(PlayerSpec("", (), entrant.code, _KEY), env.team[0].env.action_space)
        for entrant in entrants:
            try:
                self._evaluator((entrant, entrant), config.seed)
            except ConfigError as error:
                raise ConfigError(f"The player {entrant.name}: {error}") from None

    def matches(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Who had the first seat and who the second, and the first's wins, draws and losses."""
        for first, second in permutations(range(len(self._entrants)), 2):
            seed = derive_seed(self._config.seed, Stream.GAMES, first, second)
            pair = self._entrants[first], self._entrants[second]
            summary = self._evaluator(pair, seed).play().summary()
            rates = (summary[f"policy/first/evaluation/{x}_rate"] for x in ("win", "draw", "loss"))
            games = self._config.tournament.games
            yield first, second, np.array([round(rate * games) for rate in rates])

    def _evaluator(self, pair: tuple[Entrant, Entrant], seed: int) -> Evaluator:
        rules, by_side = self._config.tournament, dict(zip(_SIDES, pair, strict=True))
        policies, needs_state = {}, {}
        for (side, entrant), agent in zip(by_side.items(), self.agents, strict=True):
            policies[side] = {"agents": [agent], "frozen": True, "checkpoint": None}
            if entrant.saved:
                needs_state[side] = entrant.saved.state_need(entrant.policy_for(agent))
            else:
                policies[side]["player"] = entrant.code
        evaluation = EvaluationConfig(
            episodes=rules.games,
            deterministic=rules.deterministic,
            num_envs=min(_COPIES, max(1, rules.games // 4)),
            max_steps=self._config.evaluation.max_steps,
        )
        cast = MultiAgentConfig(policies=policies)
        config = replace(self._config, seed=seed, multi_agent=cast, evaluation=evaluation)
        is_float64 = any(entrant.saved.is_float64 for entrant in pair if entrant.saved)
        source = find_source(config, self._registry, needs_state, "cpu", is_float64=is_float64)
        env = source.describe(1, seed)
        actors = [by_side[spec.name].actor_for(spec, config) for spec in env.policies]
        return Evaluator(config, source, env, actors)
