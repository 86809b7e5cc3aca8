"""A saved policy that acts on frames."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import numbers_in
from rlkit.envs.spaces.flat_masks import ALL_LEGAL, flat_mask
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.inference.policy import Policy
from rlkit.inspection.actions import Actions
from rlkit.inspection.inputs import Frames, Inputs, Leaf, objects, rows_in
from rlkit.models.network import PolicyNetwork
from rlkit.planning.logs import acted_columns, observed_columns

MASK, REWARD, INFO = (Leaf(name, can_be_late=False) for name in (MASK_KEY, "reward", "info"))
"""What frames hold besides the observation, where the policy takes it."""


class Turn(NamedTuple):
    """A decision that an env is waiting for."""

    copy: int
    role: Any
    """Which of several agents makes it, and otherwise None."""
    observation: Any
    mask: Any
    reward: float
    """What it has earned since its last decision."""
    info: Any
    is_first: bool


class Side:
    """A policy, with the agents that it plays."""

    def __init__(
        self, network: PolicyNetwork, env: EnvInfo, config: Config, roles: Sequence[Any] = (None,)
    ) -> None:
        self.network, self.env, self.roles = network, env, roles
        self.inputs = Inputs(env, observed_columns(config), network.privileged)
        self.actions = Actions(env, acted_columns(config))
        self.has_memory = bool(network.acting_views)
        self.takes_outcomes = bool(network.outcomes_read)
        # Without labels it takes and gives categories by their indices, as an env does.
        self.policy = Policy(network, replace(env, options=replace(env.options, labels={})))

    def frames(self, turns: Sequence[Turn]) -> Frames:
        env, codec = self.env, self.env.observations
        frames = self.inputs.stack([turn.observation for turn in turns])
        if env.has_masks:
            masks = [x.observation.get(MASK_KEY) if codec.has_mask_key else x.mask for x in turns]
            if env.chain:
                frames[MASK] = objects(deepcopy(masks))
            else:
                given = (ALL_LEGAL if mask is None else mask for mask in masks)
                frames[MASK] = np.array([flat_mask(mask, codec.mask_groups) for mask in given])
        if self.takes_outcomes:
            frames[REWARD] = np.array([turn.reward for turn in turns])
            frames[INFO] = np.array([numbers_in(turn.info, env.info_keys) for turn in turns])
        return frames

    def act(self, frames: Frames, **options: Any) -> Any:
        """Return batched actions. The options are those of `Policy.act_batch`."""
        codec, masks = self.env.observations, frames.get(MASK)
        if not codec.is_ragged:
            observations = self.inputs.batch(frames)
            if codec.has_mask_key:
                observations[MASK_KEY] = masks
        else:
            observations = [self.inputs.one(frames, row) for row in range(rows_in(frames))]
            for row, observation in enumerate(observations if codec.has_mask_key else ()):
                observation[MASK_KEY] = frames[MASK][row]
        if self.takes_outcomes:
            info = dict(zip(self.env.info_keys, frames[INFO].T, strict=True))
            options |= {"reward": frames[REWARD], "info": info}
        return self.policy.act_batch(observations, action_mask=masks, **options)
