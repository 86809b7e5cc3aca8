"""A policy network as one self-contained function of tensors, for export."""

import math
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.data.views import mask_name
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.labels import Label
from rlkit.envs.spaces.nested import is_under, leaf_name
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.parts import bounds_of
from rlkit.errors import ConfigError
from rlkit.inference.portable_checks import (
    count_true,
    faults_in,
    faults_in_mask,
    is_not_finite,
    no_action,
    unless,
)
from rlkit.inference.portable_tail import Inputs, PortableTail
from rlkit.models.codecs import ActionDecoder, features_of, input_dtype
from rlkit.models.network import PolicyNetwork
from rlkit.models.obs_filter import padded_to

_MOST_LISTED = 12
_NOISES_BY_MEDIAN = {
    -math.log(math.log(2)): "Gumbel, as -log(-log(u)) for u uniform on (0, 1)",
    0.0: "standard normal",
    0.5: "uniform on [0, 1)",
}


def torch_dtype(dtype: Any) -> torch.dtype:
    return torch.tensor(np.zeros(0, dtype)).dtype


def _as_numbers(labels: list[Label]) -> np.ndarray:
    return np.array(labels, np.int64 if all(isinstance(x, int) for x in labels) else np.float32)


def _range_in_words(space: Any) -> str:
    ends = (np.ravel(x) for x in bounds_of(space))
    low, high = (_listed(x[:1]) if (x == x[0]).all() else f"[{_listed(x)}]" for x in ends)
    return f"from {low} to {high}"


def _listed(numbers: np.ndarray) -> str:
    shown = [str(x).removesuffix(".0") for x in numbers[:_MOST_LISTED]]
    return ", ".join(shown + ["..."] * (len(numbers) > _MOST_LISTED))


class PortableStep(nn.Module):
    """Raw observations in, the env's likeliest actions out, with a rows axis on everything.

    All that the policy remembers is one flat `state`, which is zeros at the start of an episode:
    the step's number, then the latest rows of each column that the model looks back on.
    """

    def __init__(self, network: PolicyNetwork, env: EnvInfo, samples: bool = False) -> None:
        """If it `samples`, its actions are random ones, made from the input `noise`."""
        super().__init__()
        self.network, self._env = network, env
        self._history: dict[str, int] = {}
        for view in network.acting_views.values():
            self._history[view.column] = max(view.history, self._history.get(view.column, 0))
        codec = env.observations
        if env.is_float64 and "obs" in self._history:
            raise ConfigError(
                "command=export keeps earlier observations in float32, and this policy's need "
                "float64. Rescale them in the env, or train without model.frame_stack."
            )
        if codec.collections and "obs" in self._history:
            raise ConfigError(
                "command=export keeps earlier observations in a state of one size, and this "
                "policy's vary. Train with a memory in place of model.frame_stack."
            )
        self._shapes = {name: network.tape_columns[name].shape for name in self._history}
        self._shapes["obs"] = (codec.mask_size + codec.features,)
        self._widths = [
            rows * math.prod(self._shapes[name]) for name, rows in self._history.items()
        ]

        self.leaves = [x for x in codec.leaves if not is_under(x[0], network.privileged)]
        self._has_value = network.can_value_alone and not network.privileged
        self.inputs: Inputs = {
            leaf_name("obs", path): (part.space.shape, input_dtype(part, codec.float_dtype))
            for path, part in self.leaves
        }
        self._numbers = {name: _as_numbers(own) for name, own in env.options.labels.items()}
        """The categories that logs had as numbers. The `env` has no others."""
        for name in self._numbers.keys() & self.inputs.keys():
            self.inputs[name] = (), self._numbers[name].dtype
        self.tail = PortableTail(env, network.privileged) if codec.tail else None
        self.inputs |= self.tail.inputs if self.tail else {}
        if codec.mask_size:
            self.inputs[MASK_KEY] = (codec.mask_size,), np.float32
        for column in network.outcomes_read:
            self.inputs[f"previous_{column}"] = (), np.float32
        if samples and not network.samples_from_noise:
            raise ConfigError(
                "evaluation.deterministic=false exports rlkit's standard distributions, and this "
                "policy has another. Leave it out, and sample with rlkit.load_policy."
            )
        if samples:
            self.inputs["noise"] = self.noise().shape, np.float32
        self.stand_ins: dict[str, Any] = {}
        """What each output is in a row that is refused, apart from the state."""
        self.dtypes: dict[str, np.dtype[Any]] = {}
        """Those of the actions."""
        for path, part in env.actions.leaves:
            name, (stand_in, dtype) = leaf_name("action", path), no_action(part)
            dtype = self._numbers[name].dtype if name in self._numbers else dtype
            self.stand_ins[name] = math.nan if dtype.kind == "f" else stand_in
            self.dtypes[name] = dtype
        self.stand_ins |= {"value": math.nan} if self._has_value else {}
        self.outputs = list(self.stand_ins)
        if self._history:
            self.inputs["state"] = (1 + sum(self._widths),), np.float32
            self.outputs.append("next_state")
        self.eval()

    def noise(self, place: int = 0) -> np.ndarray:
        """Return the row of it that a policy draws at this place in its stream."""
        return self._some_distribution().noise_at(torch.tensor([place]))[0].numpy()

    def noise_in_words(self) -> str:
        """Say how the elements of `noise` are distributed, in their order."""
        blank = self._some_distribution()
        medians = blank.noise_from(torch.full((1, blank.noise_width), 0.5))[0].tolist()
        runs = groupby(min(_NOISES_BY_MEDIAN, key=lambda x: abs(x - own)) for own in medians)
        return ", then ".join(f"{len(list(run))} {_NOISES_BY_MEDIAN[x]}" for x, run in runs)

    def ranges_in_words(self) -> dict[str, str]:
        """Say by their names which values the observed categories and the actions can have."""
        spaces = {leaf_name("obs", path): x.space for path, x in self.leaves if x.is_one_hot}
        spaces |= {leaf_name("action", path): x.space for path, x in self._env.actions.leaves}
        said = {name: _range_in_words(space) for name, space in spaces.items()}
        return said | {name: f"one of {_listed(own)}" for name, own in self._numbers.items()}

    def _some_distribution(self) -> Any:
        return self.network.body.distribution(torch.zeros(1, self.network.distribution_width))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        outputs, is_refused = self.unchecked(given)
        stand_ins = self.stand_ins | {"next_state": given.get("state")}
        return tuple(
            unless(is_refused, x, stand_ins[name]).to(torch_dtype(self.dtypes.get(name, "f4")))
            for name, x in outputs.items()
        )

    def unchecked(self, given: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Return the outputs by name, and for each row whether they must not be used."""
        given, first = dict(given), next(iter(given.values()))
        for name in (name for name in self._numbers if name in given):
            matches = given[name][:, None] == torch.tensor(self._numbers[name])
            given[name] = (matches * torch.arange(1, matches.shape[1] + 1)).sum(1) - 1
        codec = self._env.observations
        read = {
            id(part): features_of(part, given[leaf_name("obs", path)]) for path, part in self.leaves
        }
        some = next(iter(read.values()), first.to(torch_dtype(codec.float_dtype)))
        # The global state and the privileged parts are read only by a critic.
        parts = [
            read.get(id(part), some.new_zeros(some.shape[0], math.prod(part.shape)))
            for part in codec.parts
        ]
        parts, sizes = [given[MASK_KEY], *parts] if codec.mask_size else parts, None
        if self.tail is not None:
            tail, sizes = self.tail.packed(given, some)
            parts.append(tail)
        obs = torch.cat(parts, 1)
        age, past = self._unpack(given, obs)
        now = {"obs": obs[:, : self._shapes["obs"][0]] if self.tail else obs, "age": age}
        with padded_to(sizes):
            rows = now | self._views(now, past) | {"obs": obs}
            distribution, value, states = self.network(rows)
        action = (
            distribution.sample_with(given["noise"]) if "noise" in given else distribution.mode()
        )

        samples = action.unsqueeze(1) if action.ndim == 1 else action
        actions = self._env.actions
        outputs = {}
        for name, (_, part) in zip(self.dtypes, actions.leaves, strict=True):
            values = ActionDecoder(part)(samples[:, actions.spans[part]])
            if (numbers := self._numbers.get(name)) is not None:
                values = torch.tensor(numbers)[values.clamp(0, len(numbers) - 1)]
            outputs[name] = values if self.dtypes[name].kind == "f" else values.long()
        outputs |= {"value": value} if self._has_value else {}
        if self._history:
            now |= {"action": action, "value": value, "state": states}
            now |= {"logp": distribution.log_prob(action)} if "logp" in past else {}
            # The reward's place is filled in on the next step, and the episode has not ended.
            kept = [
                torch.cat([rows, now.get(name, age * 0).float().unsqueeze(1)], 1)[:, 1:].flatten(1)
                for name, rows in past.items()
            ]
            outputs["next_state"] = torch.cat([age[:, None] + 1.0, *kept], 1)
        return outputs, self._faults(given, age) > 0

    def _faults(self, given: dict[str, Tensor], age: Tensor) -> Tensor:
        """Count in each row the inputs that no action can follow from."""
        faults = [faults_in(part, given[leaf_name("obs", path)]) for path, part in self.leaves]
        faults += self.tail.faults(given) if self.tail else []
        if self._env.observations.mask_size:
            faults.append(faults_in_mask(given[MASK_KEY], self._env.actions.choices))
        for column in self.network.outcomes_read:
            faults.append(count_true(is_not_finite(given[f"previous_{column}"]) & (age > 0)))
        faults += [count_true(given[name].isnan()) for name in ("noise", "state") if name in given]
        return torch.stack(faults).sum(0)

    def _unpack(self, given: dict[str, Tensor], obs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        if not self._history:
            return torch.zeros_like(obs[:, 0], dtype=torch.int32), {}
        age, *pieces = given["state"].split([1, *self._widths], 1)
        past = {
            name: piece.unflatten(1, (rows, *self._shapes[name]))
            for (name, rows), piece in zip(self._history.items(), pieces, strict=True)
        }
        for column in self.network.outcomes_read:
            latest = given[f"previous_{column}"][:, None].where(age > 0, 0)
            past[column] = torch.cat([past[column][:, :-1], latest], 1)
        return age[:, 0].int(), past

    def _views(self, now: dict[str, Tensor], past: dict[str, Tensor]) -> dict[str, Tensor]:
        views = {}
        for name, view in self.network.acting_views.items():
            rows, shifts = past[view.column], torch.tensor(view.shifts.reshape(-1))
            index = rows.shape[1] + shifts
            if view.column in now:
                rows = torch.cat([rows, now[view.column].float().unsqueeze(1)], 1)
            values, mask = rows.index_select(1, index), now["age"][:, None] + shifts >= 0
            if view.column != "obs":
                values = values.to(torch_dtype(self.network.tape_columns[view.column].dtype))
            if not view.shifts.ndim:
                values, mask = values[:, 0], mask[:, 0]
            views[name], views[mask_name(name)] = values, mask
        return views
