"""Checks for the authors of models, memories, losses and algorithms. They need no GPU.

Each takes the arguments of `rlkit.train`, writes nothing, and raises an AssertionError that says
what is wrong.
"""

from rlkit.testing.acting import check_acting_equals_training, check_state_resets
from rlkit.testing.capture import CaptureReport, check_capturable
from rlkit.testing.round_trip import check_checkpoint_round_trip

__all__ = [
    "CaptureReport",
    "check_acting_equals_training",
    "check_capturable",
    "check_checkpoint_round_trip",
    "check_state_resets",
]
