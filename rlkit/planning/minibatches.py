"""How a batch divides into minibatches."""

from typing import NamedTuple


class Group(NamedTuple):
    """So many minibatches of one size."""

    minibatches: int
    size: int


def split(rows: int, size: int, last_minibatch: str) -> tuple[Group, ...]:
    """Divide `rows` into minibatches of at most `size` rows, the largest first."""
    whole, left_over = divmod(rows, size)
    if last_minibatch == "balance":
        count = whole + (left_over > 0)
        smaller, larger_count = divmod(rows, count)
        groups = Group(larger_count, smaller + 1), Group(count - larger_count, smaller)
    else:
        groups = Group(whole, size), Group(int(last_minibatch == "keep"), left_over)
    return tuple(group for group in groups if group.minibatches and group.size)
