"""The plan's numbers for an algorithm that trains on each batch."""

from dataclasses import dataclass
from typing import NamedTuple

from rlkit.config.schema import AlgorithmConfig
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.planning.sampling import SamplingPlan

_AUTO_MINIBATCH_SIZE = 128


class Group(NamedTuple):
    """A number of minibatches of one size."""

    minibatches: int
    size: int


@dataclass(frozen=True)
class LearningPlan:
    """A unit is what gets shuffled: a row, or for a model with memory a chunk."""

    minibatch_size: int
    """In rows."""
    sequence_length: int | None
    fewest_units: int
    most_units: int
    last_minibatch: str
    epochs: int
    shuffle: bool

    def minibatches(self, units: int) -> tuple[Group, ...]:
        """Return the minibatches of an epoch, largest first."""
        size = min(units, self.minibatch_size // (self.sequence_length or 1))
        whole, left_over = divmod(units, size)
        if self.last_minibatch == "balance":
            count = whole + (left_over > 0)
            smaller, larger_count = divmod(units, count)
            groups = Group(larger_count, smaller + 1), Group(count - larger_count, smaller)
        else:
            groups = Group(whole, size), Group(int(self.last_minibatch == "keep"), left_over)
        return tuple(group for group in groups if group.minibatches and group.size)

    def updates(self, units: int) -> int:
        return self.epochs * sum(group.minibatches for group in self.minibatches(units))

    def units_trained(self, units: int) -> int:
        return sum(group.minibatches * group.size for group in self.minibatches(units))


def plan_learning(
    config: AlgorithmConfig,
    algorithm: AlgorithmSpec,
    sampling: SamplingPlan,
    length: int | None,
    agents: int,
) -> LearningPlan:
    """`agents` is how many the policy plays in an env with several, and otherwise 0."""
    unit, lanes = length or 1, sampling.env_copies * (agents or 1)
    per_step = 1 if sampling.counts_agent_steps else agents or 1
    largest = sampling.largest_batch * per_step
    # Only the end of each lane's steps is padded to a whole chunk.
    most = (largest + min(lanes, largest) * (unit - 1)) // unit
    if agents:  # they come and go
        fewest = 1
    elif sampling.mode == "exact_shares":
        steps, with_extra = divmod(sampling.batch_size, lanes)
        fewest = most = lanes * -(-steps // unit) + with_extra * (steps % unit == 0)
    elif sampling.mode in ("lockstep", "first_ready") or not sampling.has_fixed_copies:
        fewest = -(-sampling.batch_size // unit)
    else:
        fewest = lanes * -(-sampling.share // unit)
    asked = config.sgd_minibatch_size
    size = min(_AUTO_MINIBATCH_SIZE if asked == "auto" else asked, sampling.batch_size * per_step)
    in_one_piece = not algorithm.reads("sgd_minibatch_size")
    return LearningPlan(
        minibatch_size=(most if in_one_piece else max(1, size // unit)) * unit,
        sequence_length=length,
        fewest_units=fewest,
        most_units=most,
        last_minibatch=config.last_minibatch,
        epochs=config.num_sgd_iter if algorithm.reads("num_sgd_iter") else 1,
        shuffle=config.shuffle_sequences and not in_one_piece,
    )
