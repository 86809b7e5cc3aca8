"""The adapter of Gymnasium's OneOf space."""

from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.adapters import SpaceAdapter


class OneOf(SpaceAdapter):
    """A Dict of `which` space a value is of, and of `values`, which has a place for each space.

    In an observation the other places are blank. Of an action they are ignored.
    """

    @classmethod
    def of(cls, space: Space[Any]) -> Self | None:
        if not isinstance(space, spaces.OneOf):
            return None
        which = spaces.Discrete(len(space.spaces))
        return cls(spaces.Dict([("which", which), ("values", spaces.Tuple(space.spaces))]))

    def observe(self, value: Any) -> Any:
        which, own = value
        values = tuple(own if at == which else None for at in range(self.space["which"].n))
        return {"which": which, "values": values}

    def act(self, value: Any) -> Any:
        return np.int64(value["which"]), value["values"][value["which"]]
