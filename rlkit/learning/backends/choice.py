"""Builds the backend that the plan chose."""

from typing import TYPE_CHECKING

from rlkit.learning.backends.base import DrawBackend, EpochBackend
from rlkit.learning.backends.eager import EagerDraws, EagerEpochs
from rlkit.learning.backends.graphed import GraphedDraws, GraphedEpochs
from rlkit.learning.backends.numba.ppo import PpoKernel
from rlkit.learning.backends.numba.ppo_heads import PpoHeadsKernel
from rlkit.learning.backends.numba.ppo_losses import PpoLossesKernel
from rlkit.learning.backends.numba.replay import DqnKernel, SacKernel
from rlkit.planning.paths import kernel_for

if TYPE_CHECKING:
    from rlkit.learning.off_policy import OffPolicyLearner
    from rlkit.learning.on_policy import OnPolicyLearner


def epoch_backend(learner: "OnPolicyLearner") -> EpochBackend:
    paths, plan = learner.policy.plan.paths, learner.plan
    if paths.is_graphed:
        units = plan.minibatch_size // (plan.sequence_length or 1)
        return GraphedEpochs(learner, units)
    if paths.learner == "torch":
        return EagerEpochs(learner)
    if paths.learner == "heads":
        return PpoHeadsKernel(learner)
    return PpoLossesKernel(learner) if learner.extra_losses.exist else PpoKernel(learner)


def draw_backend(learner: "OffPolicyLearner") -> DrawBackend:
    paths = learner.policy.plan.paths
    if paths.is_graphed:
        return GraphedDraws(learner)
    if paths.learner == "torch":
        return EagerDraws(learner)
    return (DqnKernel if kernel_for(learner.policy.algorithm) == "dqn" else SacKernel)(learner)
