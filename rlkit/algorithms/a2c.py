"""Synchronous advantage actor-critic (arXiv:1602.01783): one step on each whole batch."""

from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.learning.returns import explained_variance
from rlkit.learning.run import Run, learning_of


class A2C:
    """It reads no `gae_lambda`, so its returns run to the end of each fragment."""

    def __init__(self, run: Run) -> None:
        self._run, self._config, self._learning = run, run.config.algorithm, learning_of(run)

    def update(self, batch: Batch) -> dict[str, Tensor | float | None]:
        run, config, learning = self._run, self._config, self._learning
        entropy_coeff = learning.scheduled(config.entropy_coeff, config.entropy_schedule)
        for minibatch in run.minibatches(batch):
            rows, distribution = minibatch.rows, minibatch.distribution
            policy_loss = -distribution.log_prob(rows["action"]) * rows["advantage"]
            value_loss = (minibatch.value - rows["value_target"]).square()
            entropy = distribution.entropy()
            loss = policy_loss + config.vf_loss_coeff * value_loss - entropy_coeff * entropy
            run.step(minibatch, loss)
        means = learning.means(policy_loss, value_loss, entropy)
        return {
            **dict(zip(("loss/policy", "loss/value", "train/entropy"), means, strict=True)),
            "train/entropy_coeff": entropy_coeff,
            "train/explained_variance": explained_variance(batch["value"], batch["value_target"]),
        }
