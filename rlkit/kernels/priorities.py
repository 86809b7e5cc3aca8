"""A sum tree: node i is the sum of nodes 2i and 2i + 1, and the leaves are its second half."""

import numpy as np

from rlkit.kernels.jit import kernel


@kernel
def set_leaves(tree: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(leaves)):
        node = len(tree) // 2 + leaves[i]
        tree[node] = values[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]  # summed anew, so nothing drifts


@kernel
def find_leaves(tree: np.ndarray, shares: np.ndarray, found: np.ndarray) -> None:
    """For shares uniform in [0, 1), find leaves in proportion to their values."""
    for i in range(len(shares)):
        node, rest = 1, shares[i] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:  # rounding must not reach an empty leaf
                rest -= tree[node]
                node += 1
        found[i] = node - len(tree) // 2
