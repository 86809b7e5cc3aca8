"""The work that every library is given."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    env: str
    copies: int
    steps: int
    minibatch: int
    epochs: int
    hiddens: tuple[int, ...] = (64, 64)
    vectorize: str = "copies"
    lstm: int | None = None
    """The width of one LSTM that reads the observations and feeds both towers."""

    @property
    def batch(self) -> int:
        return self.copies * self.steps


_SMALL = Workload("CartPole-v1", copies=20, steps=200, minibatch=128, epochs=30)
_WIDE = Workload("CartPole-v1", copies=512, steps=64, minibatch=8192, epochs=4)

WORKLOADS = {
    "small": _SMALL,
    "seed": replace(_SMALL, hiddens=(256, 256)),
    "wide": replace(_WIDE, vectorize="native"),
    "wide-copies": _WIDE,
    "lstm": replace(_SMALL, minibatch=400, epochs=10, lstm=64),
    "mujoco": Workload("HalfCheetah-v5", copies=8, steps=256, minibatch=64, epochs=10),
}

LEARNING_RATE = 3e-4
GRAD_CLIP = 0.5
