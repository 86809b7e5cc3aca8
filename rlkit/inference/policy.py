"""The `Policy` that users act with."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import find, numbers_in
from rlkit.envs.spaces.adapters import Conversion
from rlkit.envs.spaces.labels import to_indices, to_labels
from rlkit.envs.spaces.nested import at, is_under
from rlkit.envs.spaces.observations import ALL_LEGAL
from rlkit.envs.vector.port import BadStepError
from rlkit.execution.addresses import between_steps
from rlkit.inference.lanes import PolicyLanes
from rlkit.inference.named import NamedReader, named_values
from rlkit.logs.writer import LogWriter, check_recordable, require_new
from rlkit.models.distributions import Distribution
from rlkit.models.feature_names import FeatureNames
from rlkit.models.network import PolicyNetwork
from rlkit.seeding import OwnGenerators, seed_globals


class Policy:
    """A trained policy. It takes raw observations, and returns actions as the env takes them.

    It remembers each row's episode so far if its model does, so call `reset` when one starts.
    """

    def __init__(self, model: PolicyNetwork, env: EnvInfo, columns: Sequence[str] = ()) -> None:
        """`columns` names the observation's values, as `data.columns.obs` does."""
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.is_recurrent = model.is_recurrent
        self._trained_max_items = env.options.max_items
        self._env = env = env.of_any_size()
        self._labels = env.options.labels
        self._model, self._observations, self._actions = model, env.observations, env.actions
        self.takes_action_masks = env.has_separate_masks
        """Whether it needs `action_mask`. A mask of `True` allows every action."""
        read = (x for x in env.observations.leaves if not is_under(x[0], model.privileged))
        self._first_leaf: Any = next(read, None)
        self._names = FeatureNames(env.observations, columns)
        self._reader = NamedReader(self._names, model.privileged)
        self._outcomes = model.outcomes_read
        self._lanes = PolicyLanes.first(model)
        self._state: np.ndarray | None = None
        self.propensities: np.ndarray | None = None
        """After `record`, the probability or the density of each of the latest actions."""

    def reset(self, rows: Any = None) -> None:
        """Forget every episode, or those of some rows: indices, or a bool for each row."""
        if rows is None:
            self._age[:] = 0
        elif np.size(rows) and self._age.any():
            self._age[np.asarray(rows)] = 0

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        reward: float | None = None,
        action_mask: Any = None,
        info: Any = None,
    ) -> Any:
        """Return the most likely action, or with `deterministic=False` a sampled one.

        `reward` and `info` are the previous step's, for a model that takes them as inputs.
        `action_mask` is `env.action_masks()` or `info["action_mask"]`, for an env that has one.
        """
        if (answer := self._lanes.answerer(explore=not deterministic)) is None:
            self._show(self._encode_one(observation, action_mask), reward, info)
            return self._labelled(self._actions.decode_each(self._step(deterministic))[0])
        observation, action_mask = self._reader.read(observation, action_mask)
        self._require_mask(action_mask)
        self._note_outcomes(reward, info, self._lanes.lanes)
        if not answer(self._whole(observation), action_mask):
            self._finite(answer.obs)
            raise ValueError("The action mask leaves no legal action.")
        return self._labelled(self._actions.own_copies(answer.actions)[0])

    def act_batch(
        self,
        observations: Any,
        *,
        deterministic: bool = True,
        reward: Any = None,
        action_mask: Any = None,
        info: Any = None,
        seed: int | None = None,
        rows: Sequence[int] | None = None,
    ) -> Any:
        """Return the actions for a vector env's observations, a list of single ones, or a table.

        A table's columns, and the keys of dicts, are matched by name. The actions are batched as a
        vector env takes them. `seed` makes this call's samples, and those of the calls that follow,
        repeatable. With `rows`, the observations are those of only these episodes, in ascending
        order, out of the number that `reserve` was given.
        """
        lanes = None if rows is None else np.asarray(rows)
        self._show(self._encode(observations, action_mask), reward, info, lanes)
        if seed is None:
            return self._labelled(self._actions.decode(self._step(deterministic, lanes)))
        self._seed(seed)
        with OwnGenerators(device := str(self._model.device)).active():
            seed_globals(seed, device)  # a custom distribution may draw from these
            return self._labelled(self._actions.decode(self._step(deterministic, lanes)))

    def reserve(self, count: int) -> None:
        """Forget every episode, and make room to remember this many."""
        self._lanes = PolicyLanes(self._lanes.actor, count)

    def check(self, observation: Any, action_mask: Any = None, info: Any = None) -> None:
        """Raise a ValueError if `act` could not use these. Any thread may call it."""
        observation, action_mask = self._reader.read(observation, action_mask)
        self._finite(self._encode_one(observation, action_mask))
        numbers_in(info, self._env.info_keys)
        self._observations.check(self._whole(observation), action_mask)

    def limit_items(self, most: int | None = None) -> None:
        """Refuse larger collections from now on. The default is `env.max_items` in its training."""
        options = replace(self._env.options, max_items=most or self._trained_max_items)
        self._observations = replace(self._env, options=options).observations

    def record(
        self, path: str | Path, *, deterministic: bool = True, append: bool = False
    ) -> LogWriter:
        """Return a writer of logs. From now on, acting sets `propensities`.

        The path has to be new, or with `append` may hold a recording with the same columns.
        """
        check_recordable(self._env)
        if not append:
            require_new(path)
        self._model = self._model.copy()  # it may be a trainer's, whose tapes have no such column
        self._model.keep_propensities()
        count, self._lanes = len(self._age), PolicyLanes.first(self._model, self._lanes.actor.rng)
        self.reserve(count)
        return LogWriter(
            path,
            self._env,
            "certain" if deterministic else "sampled",
            lambda observation, mask: self._finite(self._encode_one(observation, mask))[0],
        )

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return actions and a state, as Stable-Baselines3's method of this name does.

        The memory stays in the policy, so `state` is None to forget, or else the latest returned.
        """
        if state is not None and state is not self._state:
            raise ValueError("predict can go on only from the state that it returned last.")
        if state is None or episode_start is not None:
            self.reset(None if state is None else np.asarray(episode_start, bool).reshape(-1))
        act = self.act if self._is_single(observation) else self.act_batch
        actions = act(observation, deterministic=deterministic, action_mask=action_masks)
        self._state = self._age.copy() if self._lanes.history else None
        return actions, self._state

    def distribution(
        self, observations: Any, *, reward: Any = None, action_mask: Any = None, info: Any = None
    ) -> Distribution:
        """Return the action distribution for one observation or for a batch of them.

        It has a row for each, on the model's own scale of actions. Nothing is remembered.
        """
        encode = self._encode_one if self._is_single(observations) else self._encode
        self._show(encode(observations, action_mask), reward, info)
        return self._forward()[0]

    def value(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        action_mask: Any = None,
        info: Any = None,
    ) -> float:
        """Return the critic's estimate. With `env.normalize_reward` it is in scaled units."""
        if not self._model.can_value_alone:
            raise ValueError("This policy's critic needs an action or the global state.")
        observation, action_mask = self._reader.read(observation, action_mask)
        if missing := [key for key in self._model.privileged if key not in observation]:
            raise ValueError(f"This policy's critic also needs {', '.join(missing)}.")
        if action_mask is None and self._model.body.heads.spec.value != "derived":
            action_mask = ALL_LEGAL
        self._show(self._encode_one(observation, action_mask), reward, info)
        return float(self._forward()[1][0])

    @property
    def _age(self) -> np.ndarray:
        return self._lanes.age

    def _seed(self, seed: int) -> None:
        self._lanes.actor.rng = np.random.default_rng(seed)
        self._lanes.seed_noise(self._lanes.actor.rng)

    def _is_single(self, observations: Any) -> bool:
        observations = self._reader.read(observations, None)[0]
        if isinstance(observations, list) and any(map(named_values, observations[:1])):
            return False
        if self._observations.is_ragged:
            return not isinstance(observations, list)
        path, part = self._first_leaf
        try:
            return np.shape(at(observations, path)) == part.space.shape
        except (LookupError, TypeError, ValueError):
            return False

    def _encode_one(self, observation: Any, mask: Any) -> np.ndarray:
        observation, mask = self._reader.read(observation, mask)
        self._require_mask(mask)
        return np.asarray(self._observations.encode(self._whole(observation), mask))[None]

    def _encode(self, observations: Any, masks: Any) -> np.ndarray:
        observations, masks = self._reader.read(observations, masks)
        if isinstance(observations, list):
            masks = [None] * len(observations) if masks is None else masks
            pairs = zip(observations, masks, strict=True)
            return self._observations.stack([self._encode_one(*pair)[0] for pair in pairs])
        self._require_mask(masks)
        if self._observations.is_ragged:
            raise ValueError("Observations whose sizes vary cannot be stacked. Give a list.")
        path, part = self._first_leaf
        if (shape := np.shape(at(observations, path))) == part.space.shape:
            raise ValueError("That is one observation. Add an axis of rows, or call act.")
        whole = self._whole(observations, shape[0])
        return np.asarray(self._observations.encode_many(whole, shape[0], masks))

    def _whole(self, given: Any, *rows: int) -> Any:
        """Fill in the critic's privileged inputs, which a deployed policy may not be given."""
        keys = self._model.privileged
        given = to_indices(given, self._labels, "obs") if self._labels else given
        return self._observations.with_blanks(given, keys, rows) if keys else given

    def _finite(self, obs: np.ndarray) -> np.ndarray:
        """Return encoded rows as the model will get them, or refuse what it cannot act on."""
        if obs.dtype != self._observations.dtype:
            with np.errstate(over="ignore"):
                obs = obs.astype(self._observations.dtype)
        self._names.require_finite(obs)
        return obs

    def _labelled(self, actions: Any) -> Any:
        return to_labels(actions, self._labels, "action") if self._labels else actions

    def _require_mask(self, mask: Any) -> None:
        if mask is None and self.takes_action_masks:
            raise ValueError("This policy was trained with masks: pass action_mask.")

    def _show(self, obs: np.ndarray, reward: Any, info: Any, lanes: Any = None) -> None:
        obs = self._finite(obs)
        if lanes is not None and not (len(lanes) == len(obs) and (np.diff(lanes) > 0).all()):
            raise ValueError("rows should have one index for each observation, in ascending order.")
        if lanes is None and len(obs) != len(self._age):
            if self._lanes.history and self._age.any():
                raise ValueError(
                    f"This policy remembers {len(self._age)} episodes, and was given {len(obs)} "
                    "observations. Call reset() before changing their number."
                )
            self.reserve(len(obs))
        lanes = self._lanes.lanes if lanes is None else lanes
        self._note_outcomes(reward, info, lanes)
        self._lanes.show(lanes, obs)

    def _note_outcomes(self, reward: Any, info: Any, lanes: np.ndarray) -> None:
        tape = self._lanes.tape
        for column in self._outcomes if self._outcomes and self._age.any() else ():
            argument, _, key = column.partition(".")
            if (info if key else reward) is None:
                raise ValueError(
                    f"This policy takes the previous {column} as an input: pass {argument}."
                )
            value = np.asarray(_entries(info, key) if key else reward, np.float32)
            if not np.isfinite(value).all():  # a row at its episode's start has no earlier step
                if not np.isfinite(np.where(self._age[lanes] > 0, value, 0)).all():
                    raise ValueError(f"The previous {column} is not a finite number.")
                value = np.nan_to_num(value)
            tape.write(tape.slots(lanes, tape.cursor[lanes] - 1), {column: value})

    def _step(self, deterministic: bool, lanes: Any = None) -> np.ndarray:
        try:
            row = self._lanes.step(lanes, explore=not deterministic)
        except BadStepError as error:
            where = f" in row {error.copy}" if len(self._age) > 1 else ""
            raise ValueError(f"The action mask leaves no legal action{where}.") from None
        self.propensities = row["propensity"].copy() if "propensity" in row else None
        return row["action"]

    @torch.no_grad()
    def _forward(self) -> Any:
        return self._lanes.actor.outputs(self._lanes.inputs(self._lanes.lanes, explore=False))


class AdaptedPolicy(Policy):
    """A policy for an env with spaces that have adapters. It takes and gives the env's values."""

    seen: Conversion
    done: Conversion

    def act(self, observation: Any, **options: Any) -> Any:
        return self.done.act(super().act(self.seen.observe(observation), **options))

    def act_batch(self, observations: Any, **options: Any) -> Any:
        if self.seen and not isinstance(observations, list):
            raise ValueError("Observations that have an adapter cannot be stacked. Give a list.")
        actions = super().act_batch(self._observed(observations), **options)
        return [*map(self.done.act, self._actions.each(actions))] if self.done else actions

    def check(self, observation: Any, action_mask: Any = None, info: Any = None) -> None:
        super().check(self.seen.observe(observation), action_mask, info)

    def distribution(self, observations: Any, **options: Any) -> Distribution:
        return super().distribution(self._observed(observations), **options)

    def value(self, observation: Any, **options: Any) -> float:
        return super().value(self.seen.observe(observation), **options)

    def _observed(self, observations: Any) -> Any:
        if isinstance(observations, list):
            return list(map(self.seen.observe, observations))
        return self.seen.observe(observations)

    def _is_single(self, observations: Any) -> bool:
        return not isinstance(observations, list) if self.seen else super()._is_single(observations)


def adapted_policy(
    model: PolicyNetwork,
    env: EnvInfo,
    columns: Sequence[str],
    load: Callable[[str], Any] | None = None,
) -> Policy:
    """Return a policy for the env's own values. `load` finds the adapters of saved spaces."""
    seen, done = Conversion(env.observation_space, load), Conversion(env.action_space, load)
    if not (seen or done):
        return Policy(model, env, columns)
    policy = AdaptedPolicy(model, env, columns)
    policy.seen, policy.done = seen, done
    return policy


class EitherLayoutPolicy(Policy):
    """A policy for images whose channels may come first or last."""

    def _is_single(self, observations: Any) -> bool:
        return np.ndim(observations) == 3

    def _whole(self, given: Any, *rows: int) -> Any:
        is_last = np.shape(given)[-3:] == self.observation_space.shape
        return given if is_last else np.moveaxis(given, -3, -1)


def _entries(info: Any, key: str) -> Any:
    """Read entries from one info, a vector env's, or a list. A missing one is 0, as in training."""
    if isinstance(info, list):
        return [_entries(each, key) for each in info]
    return 0 if (value := find(info, key)) is None else value


def _as_a_copy(policy: Policy) -> tuple[Any, ...]:
    """Pickle by value. torch would share the weights, which training goes on changing."""
    with between_steps():
        torch.save(policy, content := io.BytesIO(), pickle_module=cloudpickle)
    return partial(torch.load, weights_only=False), (io.BytesIO(content.getvalue()),)


ForkingPickler.register(Policy, _as_a_copy)
