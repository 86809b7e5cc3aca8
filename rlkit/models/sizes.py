"""Builds a job's networks, and completes its plan with the sizes that they turn out to have."""

from collections.abc import Callable, Iterator
from heapq import nlargest
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlkit.config.schema import ModelConfig
from rlkit.data.views import longest_history
from rlkit.execution.host import on_the_host
from rlkit.job import Job, PolicyJob
from rlkit.models.chain_heads import ChainHeads, Pointer
from rlkit.models.factory import ModelFactory, build_network
from rlkit.models.modes import in_eval_mode
from rlkit.models.network import PolicyNetwork
from rlkit.models.trunk import Trunk
from rlkit.models.whole import Unrolled
from rlkit.planning.plan import NetworkPlan
from rlkit.references import short_name
from rlkit.seeding import OwnGenerators

# Initialising so many takes about as long as the first use of the meta device does.
_MANY_WEIGHTS = 4_000_000
_ALIVE_AT_ONCE = 4


def build_networks(job: Job) -> tuple[Job, dict[str, PolicyNetwork]]:
    """Return the job with a complete plan, and each policy's network, on the CPU."""
    networks = {}
    for name, policy in job.policies.items():
        with _Allowance(job, policy):
            networks[name] = build_network(policy, "cpu")
    sizes = {name: _measure(job.policies[name], each) for name, each in networks.items()}
    return job.with_networks(sizes), networks


class _Allowance(TorchFunctionMode):
    """Refuses a network that is being built, before the layer that does not fit is allocated."""

    def __init__(self, job: Job, policy: PolicyJob) -> None:
        super().__init__()
        self._job, self._policy, self._weights = job, policy, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.empty:  # which all of torch's layers start from
            before = self._weights
            self._weights += func(*args or [kwargs["size"]], device="meta").numel()
            if before <= _MANY_WEIGHTS < self._weights and self._policy.parts.are_built_in:
                # A user's constructor is run only once, and may need real tensors.
                with torch.device("meta"):
                    body = ModelFactory.for_policy(self._policy).body()
                self._require_room(_count(body.parameters()), _count(body.parameters()))
            elif self._weights > _MANY_WEIGHTS:
                self._require_room(self._weights, trainable=0)  # they may yet be frozen
        return func(*args, **kwargs or {})

    def _require_room(self, parameters: int, trainable: int) -> None:
        size = NetworkPlan(parameters=parameters, trainable=trainable)
        self._job.with_networks({self._policy.name: size})


def _measure(policy: PolicyJob, network: PolicyNetwork) -> NetworkPlan:
    body, length = network.body, policy.plan.learning.sequence_length or 1
    training = _bytes_of_a_row(network, length, gradients=True)
    # This comes last, so that a tensor which the model keeps of a call holds no graph.
    acting = _bytes_of_a_row(network, 1, gradients=False)
    return NetworkPlan(
        *_towers(policy, body),
        parameters=_count(network.parameters()),
        trainable=_count(each for each in network.parameters() if each.requires_grad),
        critics=_count(body.critic_parameters()),
        history=longest_history([*body.views.values(), *network.acting_views.values()]),
        lookups=sum(view.shifts.size for view in body.views.values()),
        state_bytes=torch.float32.itemsize * prod(body.state_shape) if body.state_view else 0,
        acting_bytes=acting if network.is_recurrent else 0,
        training_bytes=training,
    )


def _count(parameters: Any) -> int:
    return sum(parameter.numel() for parameter in parameters)


class _Results(TorchFunctionMode):
    """Notes the size of each tensor that is computed, by whether it has a gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[bool, list[int]] = {True: [], False: []}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        for each in result if isinstance(result, tuple) else [result]:
            if isinstance(each, Tensor) and each._base is None and all(each is not x for x in args):
                self.sizes[each.requires_grad].append(each.numel() * each.element_size())
        return result


def _bytes_of_a_row(network: PolicyNetwork, length: int, gradients: bool) -> int:
    """Return what one more row adds to a forward pass over chunks of this length."""
    totals = []
    with OwnGenerators().active(), on_the_host(), in_eval_mode(network.mode_dependent):
        blank = network.blank_inputs()
        steps = {name: 1 if name == "state" else length for name in blank}
        for chunks in (2, 3):
            with torch.set_grad_enabled(gradients), _Results() as results:
                rows = {name: torch.cat([x[:chunks]] * steps[name]) for name, x in blank.items()}
                network.outputs(rows, length)
            others = results.sizes[False]
            if gradients:  # the others, such as those of frozen layers, are freed along the way
                others = nlargest(_ALIVE_AT_ONCE, others)
            totals.append(sum(results.sizes[True]) + sum(others))
    return max(0, totals[1] - totals[0]) // length


def _towers(policy: PolicyJob, body: nn.Module) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the layers that lead to the action, and those that lead to the value."""
    model, env = policy.config.model, policy.spec.env
    if isinstance(body, Unrolled):
        return (str(env.observations.features), short_name(model.custom_model or "")), ()
    critics = [part for name, part in body.named_children() if name.startswith("value_")]
    acting = list(_layers(body, model, critics))
    if env.chain:
        if not critics:  # its last layer only adds the same number to every item's score
            acting.pop()
        links = (x.name + (f" among {x.points_at}" if x.points_at else "") for x in env.chain.links)
        acting.append(", then ".join(dict.fromkeys(links)))
    shared = ["shared"] if critics and not isinstance(critics[0], Trunk) else []
    return tuple(acting), (*shared, *(x for part in critics for x in _layers(part, model, [])))


def _layers(module: nn.Module, model: ModelConfig, without: list[Any]) -> Iterator[str]:
    if isinstance(module, nn.Linear):
        yield str(module.out_features)
    if isinstance(module, Trunk):
        yield from _encoder(module, model)
        if (memory := module.memory) is not None:
            yield f"{short_name(model.memory_name or '')} {memory.extra_repr() or memory.width}"
        without = [*without, module.encoder, memory]
    for part in module.children():
        if part not in without and not isinstance(part, ChainHeads | Pointer):
            yield from _layers(part, model, without)


def _encoder(trunk: Trunk, model: ModelConfig) -> list[str]:
    """Name its inputs, and then its layers."""
    kinds = [shape.kind for shape in trunk.input_shapes if hasattr(shape, "kind")]
    shapes = [shape for shape in trunk.input_shapes if not hasattr(shape, "kind")]
    inputs = [str(sum(map(prod, shapes)))] if shapes else []
    if model.custom_model is not None:
        return [" + ".join([*kinds, *inputs]), short_name(model.custom_model)]
    layers = [f"conv {x.out_channels}" for x in trunk.encoder.modules() if isinstance(x, nn.Conv2d)]
    inputs = ["x".join(map(str, shape)) for shape in shapes] if layers else inputs
    layers += ["pooled items"] if kinds else []
    dense = _layers(trunk.encoder.get_submodule("layers"), model, [])
    return [" + ".join([*kinds, *inputs]), *layers, *dense]
