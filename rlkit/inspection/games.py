"""Envs of every kind behind one interface: start episodes from seeds, ask for turns, and step."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rlkit.envs.info import Cast, EnvInfo
from rlkit.envs.multi_agent.seats import Seating
from rlkit.envs.multi_agent.turns import Turns
from rlkit.envs.reports import SUCCESS_KEYS, find, success_in, team_success
from rlkit.envs.spaces.flat_masks import ALL_LEGAL, flat_masks
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.vector.calls import ASK_FOR_MASKS
from rlkit.envs.vector.port import close_env
from rlkit.envs.vector.tensors import on_host
from rlkit.inspection.side import Turn
from rlkit.seeding import Stream, generator, seed_globals

TERMINATED, TRUNCATED, CUT = "terminated", "truncated", "cut short here"


@dataclass
class Episode:
    """What the inspected policy earned in one episode, and how that ended."""

    rewards: list[float] = field(default_factory=list)
    ending: str | None = None

    @property
    def total(self) -> float:
        return float(np.sum(self.rewards))

    def end(self, terminated: bool, success: float | None, outcome: str | None = None) -> None:
        outcome = outcome if success is None else "success" if success else "no success"
        self.ending = ", ".join(filter(None, [TERMINATED if terminated else TRUNCATED, outcome]))


class Games(Protocol):
    """Several episodes that are played side by side."""

    def start(self, seeds: Sequence[int]) -> list[Episode]:
        """Start an episode for each seed. Steps are added to those that have no ending."""

    def turns(self) -> list[Turn]: ...

    def step(self, actions: dict[tuple[int, Any], Any]) -> None:
        """Take an action for each turn, under its copy and role."""

    def render(self, copies: Sequence[int]) -> list[Any]: ...

    def close(self) -> None: ...


class Solo:
    """One copy of an env for one agent."""

    def __init__(self, env: Any, copy: int, info: EnvInfo) -> None:
        self.env, self._copy = env, copy
        self._asks_for_mask = info.has_separate_masks

    def reset(self, seed: int) -> None:
        self.episode = Episode()
        observation, info = self.env.reset(seed=seed)
        self._show(observation, 0.0, info)

    def step(self, actions: dict[tuple[int, Any], Any]) -> None:
        observation, reward, terminated, truncated, info = self.env.step(actions[self._copy, None])
        self.episode.rewards.append(reward := _number(reward))
        if terminated or truncated:
            self.episode.end(terminated, success_in(info))
        else:
            self._show(observation, reward, info)

    def _show(self, observation: Any, reward: float, info: Any) -> None:
        mask = self.env.get_wrapper_attr(ASK_FOR_MASKS.name)() if self._asks_for_mask else None
        is_first = not self.episode.rewards
        self.turns = [Turn(self._copy, None, observation, mask, reward, info, is_first)]


class Team:
    """One copy of a PettingZoo env, in which scripted players act for themselves."""

    def __init__(
        self, env: Any, copy: int, cast: Cast, roles: Collection[Any], horizon: int | None
    ) -> None:
        """The rewards of the agents in these `roles` make the return."""
        self.env, self._copy, self._roles, self._horizon = env, copy, roles, horizon
        self._seating = Seating(cast, env)
        self._has_a_winner = cast.is_shuffled or isinstance(env, Turns)

    def reset(self, seed: int) -> None:
        self.episode, self._rng = Episode(), generator(seed, Stream.GAMES)
        observations, infos = self.env.reset(seed=seed)
        self._seating.deal(self._rng)
        self._ours = [agent for agent, role in self._seating.roles.items() if role in self._roles]
        self._returns = dict.fromkeys(self._seating.roles, 0.0)
        self._earned: dict[Any, float] = {}
        """By those in play that have acted, since they last did."""
        self._terminated: set[Any] = set()
        self._show(list(self.env.agents), observations, infos)

    def step(self, actions: dict[tuple[int, Any], Any]) -> None:
        players, roles = self._seating.players, self._seating.roles
        chosen = {
            agent: players[agent].act(agent, seen, info, self._rng)
            if agent in players
            else actions[self._copy, roles[agent]]
            for agent, (seen, info) in self._present.items()
        }
        self._earned |= dict.fromkeys(chosen, 0.0)
        observations, rewards, terminations, truncations, infos = self.env.step(chosen)
        for agent, reward in rewards.items():
            for sums in (self._returns, self._earned):
                if agent in sums:
                    sums[agent] += _number(reward)
        self.episode.rewards.append(sum(_number(rewards.get(agent, 0)) for agent in self._ours))
        self._terminated |= {agent for agent, is_so in terminations.items() if is_so}
        ended = {a for a in self._earned if terminations.get(a) or truncations.get(a)}
        staying = [agent for agent in self.env.agents if agent not in ended]
        if not staying or len(self.episode.rewards) == self._horizon:
            success = team_success({agent: infos[agent] for agent in self._ours if agent in infos})
            self.episode.end(self._terminated.issuperset(self._ours), success, self._outcome())
            return
        in_play = {*staying, *(self.env.waiting if isinstance(self.env, Turns) else ())}
        self._earned = {agent: x for agent, x in self._earned.items() if agent in in_play}
        self._show(staying, observations, infos)

    def _outcome(self) -> str | None:
        theirs = [x for agent, x in self._returns.items() if agent not in self._ours]
        if not (self._has_a_winner and theirs):
            return None
        lead = max(self._returns[agent] for agent in self._ours) - max(theirs)
        return "won" if lead > 0 else "lost" if lead < 0 else "drawn"

    def _show(self, agents: list[Any], observations: Any, infos: Any) -> None:
        self._present = {agent: (observations[agent], infos.get(agent, {})) for agent in agents}
        self.turns = [
            Turn(
                self._copy,
                self._seating.roles[agent],
                seen,
                info.get(MASK_KEY, ALL_LEGAL),
                self._earned.get(agent, 0.0),
                info,
                agent not in self._earned,
            )
            for agent, (seen, info) in self._present.items()
            if agent not in self._seating.players
        ]


class Copies:
    """Separate copies of an env, each made when it is first needed."""

    def __init__(self, make: Callable[[int], Solo | Team], device: str) -> None:
        self._make, self._device = make, device
        self._games: list[Solo | Team] = []

    def start(self, seeds: Sequence[int]) -> list[Episode]:
        while len(self._games) < len(seeds):
            self._games.append(self._make(len(self._games)))
        self._playing = self._games[: len(seeds)]
        for game, seed in zip(self._playing, seeds, strict=True):
            seed_globals(seed, self._device)  # some envs draw from these
            game.reset(seed)
        return [game.episode for game in self._playing]

    def turns(self) -> list[Turn]:
        self._playing = [game for game in self._playing if game.episode.ending is None]
        return [turn for game in self._playing for turn in game.turns]

    def step(self, actions: dict[tuple[int, Any], Any]) -> None:
        for game in self._playing:
            game.step(actions)

    def render(self, copies: Sequence[int]) -> list[Any]:
        return [self._games[copy].env.render() for copy in copies]

    def close(self) -> None:
        while self._games:
            close_env(self._games.pop().env)


class Lockstep:
    """A batched env. Its copies cannot wait, so those whose episode is over play on, uncounted."""

    def __init__(self, envs: VectorEnv[Any, Any, Any], info: EnvInfo, device: str) -> None:
        self._envs, self._info, self._count, self._device = envs, info, envs.num_envs, device
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._seen, inner = batch_space(envs.single_observation_space, self._count), envs.unwrapped
        self._copies = inner.envs if isinstance(inner, SyncVectorEnv) else None
        self._actions: list[Any] = [None] * self._count

    def start(self, seeds: Sequence[int]) -> list[Episode]:
        seed_globals(seeds[0], self._device)
        seed: Any = np.resize(seeds, self._count).tolist() if self._copies else seeds[0]
        self._observations, self._latest = self._envs.reset(seed=seed)
        self._rewards = np.zeros(self._count)
        self._is_first, self._is_ready = np.ones((2, self._count), bool)
        self._episodes = [Episode() for _ in seeds]
        return self._episodes

    def turns(self) -> list[Turn]:
        observations, masks = list(iterate(self._seen, self._observations)), self._masks()
        reported = {key: self._by_copy(self._latest, key) for key in self._info.info_keys}
        return [
            Turn(
                copy,
                None,
                observations[copy],
                masks[copy],
                self._rewards[copy],
                {key: values[copy] for key, values in reported.items()},
                self._is_first[copy],
            )
            for copy in np.flatnonzero(self._is_ready).tolist()
        ]

    def step(self, actions: dict[tuple[int, Any], Any]) -> None:
        for (copy, _), action in actions.items():  # one that is restarting ignores its last
            self._actions[copy] = action
        space = self._info.action_space
        empty: Any = create_empty_array(space, self._count)
        batched = concatenate(space, self._actions, empty)
        self._observations, self._rewards, terminated, truncated, info = self._envs.step(batched)
        self._latest, ended = info, np.logical_or(terminated, truncated) & self._is_ready
        last = info.get("final_info", info) if self._mode is AutoresetMode.SAME_STEP else info
        for copy, episode in enumerate(self._episodes):
            if episode.ending is None:
                episode.rewards.append(_number(self._rewards[copy]))
                if ended[copy]:
                    told = {key: self._by_copy(last, key)[copy] for key in SUCCESS_KEYS}
                    episode.end(terminated[copy], success_in(told))
        self._is_first = ended | ~self._is_ready
        if self._mode is AutoresetMode.NEXT_STEP:
            self._is_ready = ~ended
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._observations = self._envs.reset(options={"reset_mask": ended})[0]

    def render(self, copies: Sequence[int]) -> list[Any]:
        if self._copies:
            return [self._copies[copy].render() for copy in copies]
        frames = self._envs.render()
        return [None if frames is None else on_host(frames[copy]) for copy in copies]

    def close(self) -> None:
        close_env(self._envs)

    def _by_copy(self, info: Any, key: str) -> Any:
        values = find(info, key)
        return [None] * self._count if values is None else np.resize(values, self._count)

    def _masks(self) -> Any:
        info = self._info
        if not info.has_separate_masks:
            return [None] * self._count
        if ASK_FOR_MASKS.reaches(self._envs):
            return flat_masks(
                on_host(ASK_FOR_MASKS.on(self._envs)), info.actions.choices, self._count
            )
        inner: Any = self._envs.unwrapped
        return inner.call(ASK_FOR_MASKS.name)


def _number(reward: Any) -> float:
    return reward if type(reward) is float else float(np.asarray(reward).item())
