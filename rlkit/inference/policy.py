"""The `Policy` that users act with."""

from typing import Any

import numpy as np

from rlkit.data.tape import Tape
from rlkit.data.views import acting_inputs, longest_history
from rlkit.envs.info import EnvInfo
from rlkit.models.network import PolicyNetwork
from rlkit.sampling.actors import Columns, TorchActor

_LANE = np.zeros(1, np.int64)


class Policy:
    """Takes one observation as the env gives it, and returns an action as the env takes it.

    It remembers the episode so far if its model does, so call `reset` when a new one starts.
    """

    def __init__(self, model: PolicyNetwork, env: EnvInfo) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.is_recurrent = model.is_recurrent
        self._env = env
        self._actor = TorchActor(model, np.random.default_rng())
        views = model.acting_views.values()
        self._needs_reward = any(view.column == "reward" for view in views)
        self._tape = Tape(model.tape_columns, 1, 1 + longest_history(views))

    def reset(self) -> None:
        """Forget the episode."""
        self._tape.cursor[:] = 0

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        reward: float | None = None,
        action_mask: Any = None,
    ) -> Any:
        """The most likely action, or with `deterministic=False` a sampled one.

        `reward` is what the previous action earned, for a model that takes it as an input.
        `action_mask` is `env.action_masks()`, for an env that has that method.
        """
        codec, tape = self._env.observations, self._tape
        if action_mask is None and codec.mask_size and not codec.has_mask_key:
            raise ValueError("This policy was trained with masks: pass action_mask.")
        inputs = self._inputs(observation, reward, action_mask)
        if codec.mask_size and codec.first_dead_end(inputs["obs"]) is not None:
            raise ValueError("The action mask leaves no legal action.")
        row = self._actor.act(inputs, explore=not deterministic)
        tape.write(tape.slots(_LANE, tape.cursor), row | {n: inputs[n] for n in ("obs", "age")})
        tape.cursor += 1
        return self._env.actions.decode_each(row["action"])[0]

    def value(self, observation: Any, *, reward: float | None = None) -> float:
        """The critic's estimate if this came next, in scaled units with `env.normalize_reward`."""
        if not self._actor.model.can_value_alone:
            raise ValueError("This policy's critic needs an action or the global state.")
        inputs = self._inputs(observation, reward, np.ones(self._env.observations.mask_size))
        return float(self._actor.act(inputs, explore=False)["value"][0])

    def _inputs(self, observation: Any, reward: float | None, mask: Any) -> Columns:
        codec, tape = self._env.observations, self._tape
        if self._needs_reward and tape.cursor[0] > 0:
            if reward is None:
                raise ValueError("This policy takes the previous reward as an input: pass reward.")
            tape.write(tape.slots(_LANE, tape.cursor - 1), {"reward": np.asarray(reward)})
        obs = codec.encode(observation, mask).astype(codec.dtype)[None]
        age = tape.cursor.astype(np.int32)
        return acting_inputs(tape, self._actor.views, _LANE, tape.cursor, obs, age)
