"""The record in which a packed env says what its last step did, and what its agents see now."""

from collections.abc import Sequence

import numpy as np

from rlkit.envs.info import Cast, PolicySpec

GAME = "(game)"
"""The part with each agent's `returns` and `sides` in the game that ended last."""

_FLAGS = (
    "present",  # it decides in the next step
    "waits",  # it has decided, and the reward for that is not yet whole
    "away",  # it has left this episode, and might still be paid
    "closes",  # the last step completed its decision
    "sat_out",  # the last step ended a game in which it had no turn
    "terminated",
    "truncated",
)


def record_layout(cast: Cast) -> np.dtype[np.void]:
    """Return, for each policy, the layout of arrays with an entry for each of its agents.

    `credit` is pay that came before an agent's first decision.
    """

    def of(spec: PolicySpec) -> np.dtype[np.void]:
        codec, each = spec.env.observations, (spec.seats,)
        fields = [
            *((name, np.float64, each) for name in ("reward", "credit", "success")),
            ("reported", np.float64, (*each, len(spec.env.info_keys))),
            *((name, codec.dtype, each + codec.shape) for name in ("obs", "final_obs")),
            *((flag, np.bool_, each) for flag in _FLAGS),
        ]
        return np.dtype(fields, align=True)

    each = (len(cast.agents),)
    game = np.dtype([("returns", np.float64, each), ("sides", np.int64, each)])
    return np.dtype([(GAME, game), *((spec.name, of(spec)) for spec in cast.seated)], align=True)


def action_spans(policies: Sequence[PolicySpec]) -> tuple[dict[str, slice], int]:
    """Return where each policy's actions are, and their total width, which is at least 1."""
    spans, end = {}, 0
    for spec in policies:
        spans[spec.name] = slice(end, end := end + spec.seats * spec.env.actions.width)
    return spans, max(end, 1)
