"""Behaviour cloning: the policy learns to make the demonstrated actions likely."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

import rlkit
from rlkit_imitation.playback import Playback

if TYPE_CHECKING:
    from torch import Tensor


class BehaviourCloning:
    """Its value function learns the demonstrations' returns, for a run that goes on from it."""

    spec = rlkit.AlgorithmSpec(
        keys=(
            *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
            *("gae_lambda", "vf_loss_coeff", "entropy_coeff"),
        ),
        capturable=True,
        data_parallel=True,
        offline=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config, env = run, run.config.algorithm, run.spare_env().unwrapped
        if not isinstance(env, Playback) or "row" not in run.config.env.info_keys:
            raise rlkit.ConfigError(
                "algorithm.name=bc needs env.id=minari and env.info_keys=[row], as in "
                "+experiment=clone."
            )
        if run.action_space != env.action_space or run.config.model.past_steps[0]:
            raise rlkit.ConfigError(
                "algorithm.name=bc does not work with env.wrappers that change the actions, or a "
                "model that is fed previous ones: the dataset's are not those. Remove them."
            )
        actions = [run.encode_actions(episode.actions) for episode in env.demonstrations.episodes]
        self.actions = torch.as_tensor(np.concatenate(actions), device=run.device)

    def step(self, minibatch: rlkit.Minibatch) -> dict[str, Tensor]:
        """A row's loss is -log pi(demonstrated action) + c_v (V - target)^2 - c_h H."""
        rows, distribution, config = minibatch.rows, minibatch.distribution, self.config
        cloning_loss = -distribution.log_prob(self.actions[rows["info.row"].long()])
        value_loss = (minibatch.value - rows["value_target"]).square()
        entropy = distribution.entropy()
        loss = cloning_loss + config.vf_loss_coeff * value_loss - config.entropy_coeff * entropy
        self.run.step(minibatch, loss)
        return {"loss/policy": cloning_loss, "loss/value": value_loss, "train/entropy": entropy}
