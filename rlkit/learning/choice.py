"""Builds the kind of learner that an algorithm asks for."""

from rlkit.job import Job, PolicyJob
from rlkit.learning.group import LearnerGroup
from rlkit.learning.learner import Learner
from rlkit.learning.off_policy import OffPolicyLearner
from rlkit.learning.on_policy import OnPolicyLearner
from rlkit.learning.run import RunControls
from rlkit.models.network import PolicyNetwork
from rlkit.planning.budget import Progress


def make_learner(
    job: Job,
    policy: PolicyJob,
    model: PolicyNetwork,
    progress: Progress,
    group: LearnerGroup,
    controls: RunControls,
) -> Learner:
    kind = OffPolicyLearner if policy.algorithm.replay else OnPolicyLearner
    of_the_job = job.plan, job.callbacks, job.logs, job.source.spare
    return kind(policy, model, progress, group, controls, *of_the_job)
