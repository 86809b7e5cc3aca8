"""The bookkeeping of the replay buffer, which `data.replay` describes.

Its priorities are a sum tree: node i is the sum of nodes 2i and 2i + 1, and the second half of the
tree has one leaf for each slot of the tape.
"""

from typing import NamedTuple

import numpy as np

from rlkit.kernels.jit import kernel


class Ring(NamedTuple):
    cursor: np.ndarray
    age: np.ndarray
    is_step: np.ndarray
    terminated: np.ndarray
    reward: np.ndarray
    tree: np.ndarray
    history: int
    together: int
    """Adjacent lanes that are drawn as one. Only the first has priorities."""


@kernel
def _set_leaf(tree: np.ndarray, leaf: int, value: float) -> None:
    node = len(tree) // 2 + leaf
    tree[node] = value
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]  # summed anew, so nothing drifts


@kernel
def set_leaves(tree: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(leaves)):
        _set_leaf(tree, leaves[i], values[i])


@kernel
def find_leaf(tree: np.ndarray, share: float) -> int:
    """For a share that is uniform in [0, 1), a leaf in proportion to its value."""
    node, rest = 1, share * tree[1]
    while node < len(tree) // 2:
        node *= 2
        if rest >= tree[node] and tree[node + 1] > 0:  # rounding must not reach an empty leaf
            rest -= tree[node]
            node += 1
    return node - len(tree) // 2


@kernel
def _slot(ring: Ring, lane: int, row: int) -> int:
    return (row * len(ring.cursor) + lane) % len(ring.age)


@kernel
def _move_on(ring: Ring, lane: int) -> None:
    """Empty the next row, and stop drawing the old one that looks back on what it held."""
    ring.cursor[lane] += 1
    slot = _slot(ring, lane, ring.cursor[lane])
    ring.is_step[slot], ring.age[slot] = False, 0
    _set_leaf(ring.tree, _slot(ring, lane, ring.cursor[lane] + ring.history), 0.0)


@kernel
def claim_rows(
    ring: Ring,
    lanes: np.ndarray,
    age: np.ndarray,
    skips: np.ndarray,
    priority: float,
    rows: np.ndarray,
) -> None:
    """Fill `rows` for new steps. After one that `skips`, a row is left for where it led."""
    for i, lane in enumerate(lanes):
        if age[i] == 0 and ring.age[_slot(ring, lane, ring.cursor[lane])] > 0:
            _move_on(ring, lane)  # past the last observation of an episode whose env was lost
        rows[i] = ring.cursor[lane]
        slot = _slot(ring, lane, rows[i])
        ring.is_step[slot] = True
        _set_leaf(ring.tree, slot, priority if lane % ring.together == 0 else 0.0)
        for _ in range(1 + skips[i]):
            _move_on(ring, lane)


@kernel
def find_leaves(tree: np.ndarray, shares: np.ndarray, leaves: np.ndarray) -> None:
    for i, share in enumerate(shares):
        leaves[i] = find_leaf(tree, share)


@kernel
def follow_windows(
    ring: Ring, steps: np.ndarray, places: np.ndarray, rewards: np.ndarray, lengths: np.ndarray
) -> None:
    """Fill `places` [2, rows] with the slots where windows start and bootstrap, which is -1 after a
    termination, and `rewards` [rows, n], which starts as zeros."""
    for draw, leaf in enumerate(steps):
        for seat in range(ring.together):
            i, slot, length = draw * ring.together + seat, leaf + seat, 0
            places[0, i] = slot
            while length < rewards.shape[1] and slot >= 0 and ring.is_step[slot]:
                rewards[i, length] = ring.reward[slot]
                length += 1
                slot = -1 if ring.terminated[slot] else (slot + len(ring.cursor)) % len(ring.age)
            places[1, i], lengths[i] = slot, length
