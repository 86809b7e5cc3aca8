"""What a policy would have done at each row of some logs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.logs.buffer import LoggedSteps
from rlkit.logs.logs import Logs
from rlkit.models.network import PolicyNetwork
from rlkit.models.propensity import Propensity

_MOST_ENUMERATED, _SAMPLES, _ROWS_AT_ONCE = 16, 4, 8192


class Choices(NamedTuple):
    """Some actions for each row, whose weighted mean stands for the policy's expectation."""

    actions: Tensor
    """[rows, count, ...], as a tape would store them."""
    weights: Tensor
    """[rows, count]."""
    logp: np.ndarray | None
    """The log-propensity of each logged action. None if the policy gives those no density."""


@torch.no_grad()
def choices_of(model: PolicyNetwork, logs: Logs, deterministic: bool) -> Choices:
    codec, rng, everything = model.action_codec, np.random.default_rng(0), logs.lengths > 0
    buffer = LoggedSteps(logs, everything, model.tape_columns.get("state"))
    groups = np.array_split(np.arange(len(logs.age)), -(-len(logs.age) // _ROWS_AT_ONCE))
    if model.is_recurrent:  # all episodes side by side, a step at a time
        groups = np.split(logs.age.argsort(kind="stable"), np.bincount(logs.age).cumsum()[:-1])
    propensity, parts = Propensity(codec).to(model.device), []
    for rows in groups:
        inputs = buffer.read(rows, model.acting_views, whole=False) | {"logged": logs.action[rows]}
        tensors = {name: torch.as_tensor(x, device=model.device) for name, x in inputs.items()}
        distribution, _, states = model(tensors)
        if states is not None:
            buffer.tape.columns["state"][rows] = states.cpu().numpy()
        logged = tensors["logged"]
        if deterministic:
            actions = [distribution.mode()]
            logp = (actions[0] == logged).reshape(len(rows), -1).all(1).float().log()
        elif not codec.shape and codec.choices[0] <= _MOST_ENUMERATED:
            actions = [torch.full_like(logged, option) for option in range(codec.choices[0])]
            logp = propensity(distribution, logged)
        else:
            actions = [distribution.sample(rng) for _ in range(_SAMPLES)]
            logp = propensity(distribution, logged)
        weights = torch.full((len(rows), len(actions)), 1 / len(actions))
        if not (deterministic or codec.shape) and codec.choices[0] <= _MOST_ENUMERATED:
            weights = torch.stack([distribution.log_prob(x).exp() for x in actions], 1)
        parts.append([x.cpu() for x in (torch.stack(actions, 1), weights, logp)])
    order = torch.from_numpy(np.concatenate(groups).argsort())
    stacked, weights, logp = (torch.cat(column)[order] for column in zip(*parts, strict=True))
    has_density = not (deterministic and codec.continuous)
    return Choices(stacked, weights, logp.double().numpy() if has_density else None)
