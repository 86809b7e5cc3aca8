"""The most memory that a run's batches and model can need."""

import math
from itertools import pairwise

from gymnasium import spaces

from rlkit.config.schema import ModelConfig
from rlkit.envs.info import EnvInfo

_FLOAT = 4
_TAPE_SCALARS = 18  # reward, log-probability, age and the two end flags
_BATCH_SCALARS = 96  # positions on the tape, values, advantages, targets and the epoch's order


def action_parameters(env: EnvInfo) -> int:
    """How many numbers describe one action distribution."""
    return spaces.flatdim(env.action_space) * (2 if isinstance(env.action_space, spaces.Box) else 1)


def tower_weights(model: ModelConfig, env: EnvInfo) -> int:
    """Weights on the way from an observation to an action. Unknown, so 0, for a custom model."""
    if model.custom_model is not None:
        return 0
    widths = math.prod(env.observations.shape), *model.fcnet_hiddens, action_parameters(env)
    return sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))


def model_bytes(model: ModelConfig, env: EnvInfo) -> int:
    """Weights, their transposes, gradients and two optimizer moments."""
    return 5 * _FLOAT * tower_weights(model, env) * (1 if model.vf_share_layers else 2)


def batch_bytes(env: EnvInfo, tape_rows: int, batch_rows: int) -> int:
    """The tape, and the batch that is gathered from it."""
    action = math.prod(env.actions.shape) * env.actions.dtype.itemsize
    row = env.observations.nbytes + action + _FLOAT * action_parameters(env) + _TAPE_SCALARS
    return tape_rows * row + batch_rows * (row + _BATCH_SCALARS)


def autograd_bytes(model: ModelConfig, env: EnvInfo, minibatch_rows: int) -> int:
    """What torch keeps of one minibatch for the backward pass. The kernel keeps only a tile."""
    hidden = 0 if model.custom_model else sum(model.fcnet_hiddens)
    return minibatch_rows * _FLOAT * (2 * math.prod(env.observations.shape) + 4 * hidden)


def format_bytes(count: float) -> str:
    for unit in ("kB", "MB", "GB"):
        count /= 1000
        if count < 1000:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:,.1f} TB"
