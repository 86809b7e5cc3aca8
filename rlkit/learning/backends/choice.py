"""Builds the backend that the plan chose."""

from typing import TYPE_CHECKING

from rlkit.learning.backends.base import DrawBackend, EpochBackend
from rlkit.learning.backends.eager import EagerBackend
from rlkit.learning.backends.graphed import GraphedDraws, GraphedEpochs
from rlkit.learning.backends.numba.ppo import PpoKernel
from rlkit.learning.backends.numba.ppo_heads import PpoHeadsKernel
from rlkit.learning.backends.numba.replay import DqnKernel, SacKernel
from rlkit.models.graphs import Recorder
from rlkit.planning.paths import kernel_for

if TYPE_CHECKING:
    from rlkit.learning.learner import Learner
    from rlkit.learning.off_policy import OffPolicyLearner
    from rlkit.learning.on_policy import OnPolicyLearner


def epoch_backend(learner: "OnPolicyLearner") -> EpochBackend:
    paths, plan = learner.policy.plan.paths, learner.plan
    if paths.is_graphed:
        units = plan.minibatch_size // (plan.sequence_length or 1)
        return GraphedEpochs(learner, _recorder(learner), units)
    if paths.learner == "torch":
        return EagerBackend(learner)
    return PpoKernel(learner) if paths.learner == "kernel" else PpoHeadsKernel(learner)


def draw_backend(learner: "OffPolicyLearner") -> DrawBackend:
    paths = learner.policy.plan.paths
    if paths.is_graphed:
        return GraphedDraws(learner, _recorder(learner))
    if paths.learner == "torch":
        return EagerBackend(learner)
    return (DqnKernel if kernel_for(learner.policy.algorithm) == "dqn" else SacKernel)(learner)


def _recorder(learner: "Learner") -> Recorder:
    paths, strict = learner.policy.plan.paths, learner.policy.config.strict
    what, as_cuda_graph = f"{learner.who}'s step", paths.learner == "cuda_graph"
    return Recorder(what, learner.model.device, paths.compiled, as_cuda_graph, strict)
