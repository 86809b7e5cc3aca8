"""The work that every library is given."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    env: str
    copies: int
    steps: int
    """Of each copy, between two spells of learning."""
    minibatch: int
    epochs: int
    """For a replay algorithm, the updates in one spell."""
    hiddens: tuple[int, ...] = (64, 64)
    vectorize: str = "copies"
    algorithm: str = "ppo"
    lstm: int | None = None
    """The width of one LSTM that reads the observations and feeds both towers."""
    ours: tuple[str, ...] = ()
    """More arguments for rlkit."""
    peers: tuple[str, ...] = ("sb3",)

    @property
    def batch(self) -> int:
        return self.copies * self.steps


_ALL = "sb3", "rllib", "rejax"
_SMALL = Workload("CartPole-v1", copies=20, steps=200, minibatch=128, epochs=30)
_WIDE = Workload("CartPole-v1", copies=512, steps=64, minibatch=8192, epochs=4)
_MUJOCO = Workload("HalfCheetah-v5", copies=8, steps=256, minibatch=64, epochs=10)
_CUSTOM = "model.custom_model=benchmarks.custom_model:Tower"

WORKLOADS = {
    "small": replace(_SMALL, peers=_ALL),
    "seed": replace(_SMALL, hiddens=(256, 256), peers=_ALL),
    "wide": replace(_WIDE, vectorize="native", peers=_ALL),
    "wide-copies": _WIDE,
    "lstm": replace(_SMALL, minibatch=400, epochs=10, lstm=64, peers=("sb3", "rllib")),
    "mujoco": replace(_MUJOCO, peers=("sb3", "rllib")),
    "custom": replace(_SMALL, ours=(_CUSTOM,)),
    "custom-compiled": replace(_SMALL, ours=(_CUSTOM, "compile=true")),
    # Stable-Baselines3's defaults.
    "dqn": Workload("CartPole-v1", copies=1, steps=4, minibatch=32, epochs=1, algorithm="dqn"),
    "sac": Workload("Pendulum-v1", 1, 1, 256, 1, hiddens=(256, 256), algorithm="sac"),
}

LEARNING_RATE = 3e-4
GRAD_CLIP = 0.5
EPSILON = 0.05
REPLAY_ITERATION = 256
"""Env steps, which is also how often DQN's target is brought up to date."""
