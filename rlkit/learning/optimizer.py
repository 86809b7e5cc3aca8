"""Adam, AdamW, SGD and RMSprop on one flat vector.

They follow `torch.optim`, which is not used because a recording needs the rate and the step count
to be tensors, for all four.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.config.schema import OptimizerConfig
from rlkit.models.flat import FlatParameters

_CLIP_EPS = 1e-6


class FlatOptimizer:
    """An optimiser with gradient clipping, over parameters that share one buffer."""

    def __init__(
        self,
        parameters: FlatParameters,
        config: OptimizerConfig,
        saves_launches: bool = False,
        combine: Callable[[Tensor], object] = lambda gradient: None,
        critics: Collection[Tensor] = (),
    ) -> None:
        """`combine` adds the other learners' gradients, in place. `critics` get `critic_lr`."""
        self._critics = set(critics) & parameters.offsets.keys() if config.critic_lr else set()
        self._rate_factors = None
        if self._critics:
            factors = {
                p: config.critic_factor if p in self._critics else 1 for p in parameters.offsets
            }
            self._rate_factors = parameters.joined(
                [torch.full_like(p, x) for p, x in factors.items()]
            )
        self._combine, self._saves_launches = combine, saves_launches
        self.parameters = parameters
        self._config = config
        self._frozen_offsets: list[int] = []
        self._frozen: Tensor | None = None
        is_adam = config.name in ("adam", "adamw")
        self._first_decay = config.beta1 if is_adam else config.momentum
        self._second_decay = config.beta2 if is_adam else config.alpha
        self.first_moment = torch.zeros_like(parameters.data)
        self.second_moment = torch.zeros_like(parameters.data)
        self.steps = torch.zeros((), dtype=torch.float64, device=parameters.data.device)
        self.lr = torch.full_like(self.steps, config.lr)

    def trainable(self) -> list[Tensor]:
        """Return the parameters that have not been frozen since.

        Only they move in the next `step`.
        """
        offsets = self.parameters.offsets
        trainable = [parameter for parameter in offsets if parameter.requires_grad]
        if (frozen := [offsets[p] for p in offsets if not p.requires_grad]) != self._frozen_offsets:
            marks = [torch.full_like(p, not p.requires_grad) for p in offsets]
            self._frozen_offsets = frozen
            self._frozen = self.parameters.joined(marks).bool() if frozen else None
        return trainable

    def backward(
        self,
        loss: Tensor,
        grad_output: Tensor | None = None,
        own_only: bool = False,
        others: Sequence["FlatOptimizer"] = (),
    ) -> None:
        """Accumulate gradients as `loss.backward(grad_output)` does, for these and `others`.

        Other tensors that the loss depends on get theirs too, unless `own_only` or in a CUDA graph.
        """
        everyone = self, *others
        if not (wanted := [parameter for each in everyone for parameter in each.trainable()]):
            return
        if not self._saves_launches:
            for each in everyone:
                each.parameters.gather()
            # The gradients are the same, and `backward` imports SymPy to check a `grad_output`.
            total = loss if grad_output is None else (loss * grad_output.detach()).sum()
            total.backward(inputs=wanted if own_only else None)
            return
        gradients = torch.autograd.grad(loss, wanted, grad_output, materialize_grads=True)
        of = dict(zip(wanted, gradients, strict=True))
        # One operation on each buffer, in place of one on each view of it.
        for flat in (each.parameters for each in everyone):
            flat.grad.add_(
                flat.joined([of[p] if p in of else torch.zeros_like(p) for p in flat.offsets])
            )

    @torch.no_grad()
    def step(self) -> Tensor:
        """Update the parameters, zero their gradient, and return the norm that it had."""
        if self._frozen is None:
            return self._step()
        # Momentum and weight decay move a parameter that has no gradient.
        data, before = self.parameters.data, self.parameters.data.clone()
        norm = self._step()
        data.copy_(before.where(self._frozen, data))
        return norm

    def _step(self) -> Tensor:
        config, data, grad = self._config, self.parameters.data, self.parameters.grad
        self._combine(grad)
        norm = torch.linalg.vector_norm(grad)
        if config.grad_clip is not None:
            grad.mul_((config.grad_clip / (norm + _CLIP_EPS)).clamp_(max=1))
        self.steps += 1
        self._move(data, grad)
        grad.zero_()
        return norm

    def _move(self, data: Tensor, grad: Tensor) -> None:
        config, first, second = self._config, self.first_moment, self.second_moment
        b1, b2 = self._first_decay, self._second_decay
        rate = self.lr if self._rate_factors is None else self.lr * self._rate_factors
        if config.name == "adamw":
            data.mul_(1 - rate * config.weight_decay)
        elif config.weight_decay:
            grad.add_(data, alpha=config.weight_decay)

        if config.name != "sgd":
            second.mul_(b2).addcmul_(grad, grad, value=1 - b2)
        if config.name == "sgd":
            direction = first.mul_(b1).add_(grad)
        elif config.name == "rmsprop":
            direction = first.mul_(b1).addcdiv_(grad, second.sqrt().add_(config.eps))
        else:
            # With the bias corrections in the scalars, each weight costs one root and one division.
            correction = (1 - b2**self.steps).sqrt()
            direction = first.lerp_(grad, 1 - b1) / second.sqrt().add_(correction, alpha=config.eps)
            rate = rate * (correction / (1 - b1**self.steps))
        data.addcmul_(direction, rate, value=-1)

    def state_dict(self) -> dict[str, Any]:
        # By name, so that a checkpoint does not depend on the flat layout.
        return {
            "steps": int(self.steps),
            "first_moment": self.parameters.by_name(self.first_moment),
            "second_moment": self.parameters.by_name(self.second_moment),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps.fill_(state["steps"])
        for moment in ("first_moment", "second_moment"):
            for name, view in self.parameters.by_name(getattr(self, moment)).items():
                view.copy_(state[moment].get(name, view.new_zeros(())))  # absent if it was frozen
