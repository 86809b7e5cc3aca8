"""What a policy would have done at each row of some logs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.logs.buffer import LoggedSteps
from rlkit.logs.logs import Logs
from rlkit.models.network import PolicyNetwork
from rlkit.models.propensity import Propensity

SAMPLES = 4
_ROWS_AT_ONCE = 8192


class Choices(NamedTuple):
    """A policy's actions at each row, and how likely it was to take the logged ones."""

    actions: Tensor
    """[SAMPLES, rows, ...] as a tape would store them, or one sample if it is deterministic."""
    logp: np.ndarray | None
    """The log-propensity of each logged action. None if the policy gives those no density."""


@torch.no_grad()
def choices_of(model: PolicyNetwork, logs: Logs, deterministic: bool) -> Choices:
    codec, rng, everything = model.action_codec, np.random.default_rng(0), logs.lengths > 0
    buffer = LoggedSteps(logs, everything, model.tape_columns.get("state"))
    groups = np.array_split(np.arange(len(logs.age)), -(-len(logs.age) // _ROWS_AT_ONCE))
    if model.is_recurrent:  # all episodes side by side, a step at a time
        groups = np.split(logs.age.argsort(kind="stable"), np.bincount(logs.age).cumsum()[:-1])
    propensity, all_actions, all_logps = Propensity(codec).to(model.device), [], []
    for rows in groups:
        inputs = buffer.read(rows, model.acting_views, whole=False)
        tensors = {name: torch.as_tensor(x, device=model.device) for name, x in inputs.items()}
        distribution, _, states = model(tensors)
        if states is not None:
            buffer.tape.columns["state"][rows] = states.cpu().numpy()
        logged = torch.as_tensor(logs.action[rows], device=model.device)
        if deterministic:
            actions = [distribution.mode()]
            logp = (actions[0] == logged).reshape(len(rows), -1).all(1).float().log()
        else:
            actions = [distribution.sample(rng) for _ in range(SAMPLES)]
            logp = propensity(distribution, logged)
        all_actions.append(torch.stack(actions).cpu())
        all_logps.append(logp.double().cpu().numpy())
    order, has_density = np.concatenate(groups).argsort(), not (deterministic and codec.continuous)
    logps = np.concatenate(all_logps)[order] if has_density else None
    return Choices(torch.cat(all_actions, 1)[:, order], logps)
