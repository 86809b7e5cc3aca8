"""The policy network: an observation filter and a body."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.data.sequences import POSITION
from rlkit.data.tape import Column, Tape
from rlkit.data.views import View, acting_inputs, mask_name
from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import column_of
from rlkit.envs.spaces.ragged import Sizes, covering
from rlkit.errors import ConfigError, did_you_mean
from rlkit.models.body import PROBE_ROWS, Body, check_shape
from rlkit.models.chain import Chain
from rlkit.models.chain_heads import LEGAL
from rlkit.models.distributions import ILLEGAL_LOGIT, Distribution, FromNoise
from rlkit.models.flat import FlatParameters
from rlkit.models.modes import in_eval_mode, mode_dependent, start_training
from rlkit.models.obs_filter import ObservationFilter
from rlkit.models.propensity import Propensity
from rlkit.models.sequences import Sequences

_VIEWABLE = "obs", "action", "reward", "terminated", "truncated", "age"


class Output(NamedTuple):
    """What one forward pass of a policy network gives."""

    distribution: Distribution
    value: Tensor
    states: Tensor | None


@dataclass
class Revision:
    """What actors need to know of changes to the Python side of a network."""

    number: int = 0
    has_hooks: bool = False


class PolicyNetwork(nn.Module):
    """Maps rows as they are stored to an action distribution and a value for each."""

    privileged: tuple[str, ...] = ()
    """The keys of a Dict observation that its actions do not depend on."""
    is_recordable = True
    """False with `fast_path=false`, or if a part of it says `capturable = False`."""
    trains_in_eval_mode = False
    """True where training has to recompute the very log-probabilities that were sampled."""

    def __init__(self, obs_filter: ObservationFilter, body: Body, env: EnvInfo, who: str) -> None:
        super().__init__()
        self.filter, self.body = obs_filter, body
        self._flat: FlatParameters | None = None
        self.action_codec, self.chain = env.actions, env.chain
        tail = env.observations.tail
        self._viewable = [*_VIEWABLE, *env.info_columns, *body.columns]
        self.check_views(body.views, who)
        self.input_views = {n: view for n, view in body.views.items() if view.known_when_acting}
        self.acting_views = self.input_views | (
            {"state": body.state_view} if body.state_view else {}
        )
        self.observed = ["obs", *(n for n, x in self.input_views.items() if x.column == "obs")]
        """The names of the inputs that hold stored observations."""
        self.tape_columns = {
            "obs": Column(env.observations.shape, env.observations.dtype),
            "age": Column((), np.int32),
            "action": Column(env.actions.shape, env.actions.dtype),
            **dict.fromkeys(("reward", *env.info_columns, *body.columns), Column((), np.float32)),
            **dict.fromkeys(("terminated", "truncated"), Column((), bool)),
        }
        if tail is not None:
            self.tape_columns["obs"] = Column((tail.shortest,), env.observations.dtype, padding=0)
        if body.state_view:
            self.tape_columns["state"] = Column(body.state_shape, np.float32)
        self.revision = Revision()
        start_training(self)
        self.mode_dependent = mode_dependent(self)
        example = self._try_out(env, who)
        self.distribution_width = width = example.params.shape[1]
        self.is_recordable = all(
            getattr(part, "capturable", None) is not False for part in (example, *self.modules())
        )
        self.samples_from_noise = type(example).sample is FromNoise.sample
        if "dist_params" in body.columns:
            padding = ILLEGAL_LOGIT if self.chain and self.chain.pointers else None
            self.tape_columns["dist_params"] = Column((width,), np.float32, padding)

    def note_change(self) -> None:
        """Tell the actors that attributes or layers have changed."""
        self.mode_dependent[:] = mode_dependent(self)  # a new list would be a change to the guards
        self.revision.number += 1

    def keep_propensities(self) -> None:
        """Have its actors add the column `propensity` to each row."""
        self.propensity = Propensity(self.action_codec).to(self.device)
        self.tape_columns["propensity"] = Column((), np.float32)

    def sizes_for(self, *observations: np.ndarray) -> Sizes | None:
        """Return the sizes to which a recorded step pads the collections of these stored rows."""
        tail = self.filter.codec.tail
        return None if tail is None else reduce(covering, map(tail.sizes, observations), None)

    def params_width(self, sizes: Sizes | None) -> int:
        """Return the width of its distribution's parameters, with collections of these sizes."""
        tail, pointers = self.filter.codec.tail, self.chain.pointers if self.chain else []
        if not (tail and sizes and pointers):
            return self.distribution_width
        options = max(sizes[tail.first_block[str(link.points_at)]] for link in pointers)
        return self.distribution_width + len(pointers) * (options - 1)

    @property
    def is_recurrent(self) -> bool:
        return self.body.state_view is not None

    @property
    def can_value_alone(self) -> bool:
        """Whether it has a value function that needs no more than its own observations."""
        return "value" in self.body.columns and not self.body.has_central_critic

    @property
    def outcomes_read(self) -> list[str]:
        """The columns that it needs of earlier steps, and that only the env can give."""
        columns = dict.fromkeys(view.column for view in self.acting_views.values())
        return [name for name in columns if name == "reward" or name.startswith(column_of(""))]

    @property
    def flat(self) -> FlatParameters:
        """Its trainable parameters in one buffer. After the first use it cannot change device."""
        if self._flat is None:
            self._flat = FlatParameters(self)
        return self._flat

    @property
    def is_being_trained(self) -> bool:
        """Whether a learner has it, through which users' code can reach it."""
        return self._flat is not None

    @property
    def device(self) -> torch.device:
        return self.filter.shift.device

    def forward(self, rows: Mapping[str, Tensor], length: int = 1) -> Output:
        """`rows` holds `length` steps of some sequences, time-major, and their first `state`."""
        return self.with_features(rows, length)[0]

    def with_features(
        self, rows: Mapping[str, Tensor], length: int = 1
    ) -> tuple[Output, Tensor | None]:
        """Return the output, and what the value head was given if the body has one."""
        if not self.mode_dependent:
            return self.outputs(rows, length)
        trains = torch.is_grad_enabled() and not self.trains_in_eval_mode
        with in_eval_mode(() if trains else self.mode_dependent):
            return self.outputs(rows, length)

    def outputs(self, rows: Mapping[str, Tensor], length: int = 1) -> tuple[Output, Tensor | None]:
        """Like `with_features`, but without switching any layer's training mode."""
        if POSITION in rows:
            outputs = self._over_sequences(rows)
        else:
            inputs, age = self.inputs(rows, self.input_views), rows["age"].view(length, -1)
            outputs = self.body(inputs, age, rows.get("state"))
        params, value, states, *features = outputs
        if self.chain is not None and callable(params):
            distribution: Distribution = Chain(self.chain, params, rows.get("action"))
        else:
            params = self._masked(params, rows)
            value = self.body.heads.value(params) if value is None else value
            distribution = self.body.distribution(params)
        return Output(distribution, value, states), next(iter(features), None)

    def row_of(self, output: Output, action: Tensor) -> dict[str, Tensor]:
        """Return what the tape keeps of a step in which it took this action."""
        distribution = output.distribution
        if isinstance(distribution, Chain):
            distribution = distribution.given(action)
        row = {"action": action, "dist_params": distribution.params, "value": output.value}
        row |= {"logp": distribution.log_prob(action)} if "logp" in self.tape_columns else {}
        if "propensity" in self.tape_columns:
            row["propensity"] = self.propensity(distribution, action).exp().clamp(min=1e-37)
        row |= {} if output.states is None else {"state": output.states}
        return {name: column for name, column in row.items() if name in self.tape_columns}

    def copy(self) -> Self:
        """Return a copy with its own weights."""
        return deepcopy(self, {id(self._flat): None})

    def inputs(self, rows: Mapping[str, Tensor], views: Mapping[str, View]) -> dict[str, Any]:
        """Return the observation and these views, as a body gets them."""
        features = self.filter(rows["obs"])
        inputs = {"obs": self.filter.unpack(features, rows["obs"])}
        if self.chain is not None and self.filter.tail is not None:
            inputs[LEGAL] = partial(self.filter.tail.legal, rows["obs"])
        if (state := self.filter.codec.state) is not None:
            inputs["global_state"] = features[:, state.span]
        for name, view in views.items():
            values, mask = rows[name], rows[mask_name(name)]
            if view.column == "obs":  # zero after normalising, not before
                features = self.filter(values.flatten(0, mask.ndim - 1)).unflatten(0, mask.shape)
                values = self.filter.unpack(features * mask[..., None], values)
            inputs[name], inputs[mask_name(name)] = values, mask
        return inputs

    def critic_inputs(self, rows: Mapping[str, Tensor]) -> dict[str, Any]:
        if POSITION not in rows:
            return self.inputs(rows, self.acting_views)
        return self.inputs(rows, self.input_views) | {"sequences": self._sequences(rows)}

    def check_views(self, views: Mapping[str, View], who: str) -> None:
        viewable = [name for name in self._viewable if name != "dist_params"]
        for name, view in views.items():
            if name in (*viewable, "state", "dist_params"):
                raise ConfigError(f"{who}: the view '{name}' has the name of a column. Rename it.")
            if view.column not in viewable:
                raise ConfigError(
                    f"{who}: the view '{name}' is of '{view.column}', which is not a column."
                    f"{did_you_mean(view.column, viewable)} Choose from {', '.join(viewable)}, or "
                    "add to env.info_keys."
                )

    def load_weights(self, saved: dict[str, Tensor]) -> None:
        if changes := misfits(self, saved):
            raise ConfigError(
                "The checkpoint does not fit the model, so its code or the env's spaces "
                f"have changed: {'; '.join([*changes.values()][:6])}. Undo that, or start a new "
                "run."
            )
        self.load_state_dict(saved)

    def blank_inputs(self) -> dict[str, Tensor]:
        """Return a few rows of zeros, as an actor would give them."""
        tape, lanes = Tape(self.tape_columns, PROBE_ROWS, 1), np.arange(PROBE_ROWS)
        blank = tape.cursor, tape.columns["obs"], tape.columns["age"]
        inputs = acting_inputs(tape, self.acting_views, lanes, *blank)
        return {name: torch.from_numpy(x).to(self.device) for name, x in inputs.items()}

    def _masked(self, params: Tensor, rows: Mapping[str, Tensor]) -> Tensor:
        if not (masked := self.filter.codec.mask_size):
            return params
        logits = params[:, :masked].where(self.filter.legal_actions(rows["obs"]), ILLEGAL_LOGIT)
        return torch.cat([logits, params[:, masked:]], 1)

    def _sequences(self, rows: Mapping[str, Tensor]) -> Sequences:
        return Sequences.of(rows, partial(self.inputs, views=self.input_views))

    def _over_sequences(self, rows: Mapping[str, Tensor]) -> list[Any]:
        """Return the body's outputs for the rows of a draw."""
        body, drawn = self.body, self._sequences(rows)
        assert body.state_view is not None
        state = drawn.first_state(lambda *x: body(*x)[2], body.state_view.shift, body.state_shape)
        outputs = body(drawn.inputs, drawn.age, state)
        return [x if x is None else x.index_select(0, drawn.position) for x in outputs]

    @torch.no_grad()
    def _try_out(self, env: EnvInfo, who: str) -> Distribution:
        """Take a step on blank inputs, check the shapes, and return its distribution."""
        distribution = self(self.blank_inputs()).distribution
        action = distribution.sample(np.random.default_rng(0))
        check_shape(who, "sampled action", action.float(), (PROBE_ROWS, *env.actions.shape))
        check_shape(who, "log-probability", distribution.log_prob(action), (PROBE_ROWS,))
        check_shape(who, "entropy", distribution.entropy(), (PROBE_ROWS,))
        check_shape(who, "KL divergence", distribution.kl(distribution), (PROBE_ROWS,))
        return distribution


def misfits(module: nn.Module, saved: Mapping[str, Tensor]) -> dict[str, str]:
    """Describe, by name, the tensors that one of the two lacks or has in another shape."""
    then, now = (
        {name: list(tensor.shape) for name, tensor in weights.items()}
        for weights in (saved, module.state_dict())
    )
    return {
        name: f"{name}: {then.get(name, 'absent')} -> {now.get(name, 'absent')}"
        for name in then | now
        if then.get(name) != now.get(name)
    }
