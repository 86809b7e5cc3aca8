"""What PPO asks of the code that runs its epochs."""

from typing import NamedTuple, Protocol

from rlkit.data.epochs import Epoch, TrainingData

COLUMNS = ("obs", "action", "logp", "dist_params", "value", "advantage", "value_target")


class Coefficients(NamedTuple):
    """The settings that change between iterations."""

    entropy: float
    kl: float


class Totals(NamedTuple):
    """Sums over one epoch's rows, then over its updates, as the learner counted them."""

    rows: float
    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    clipped: float
    updates: float
    grad_norm: float
    logp_error: float
    """Not a sum: the largest change in a log-probability on the first minibatch."""


class Backend(Protocol):
    def load(self, data: TrainingData, coefficients: Coefficients) -> None:
        """Take the `COLUMNS` that the next epochs train on."""

    def run_epoch(self, epoch: Epoch) -> Totals: ...
