"""Refuses the layers that a learner could not train as torch defines them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from rlkit.errors import ConfigError
from rlkit.job import PolicyJob
from rlkit.models.network import PolicyNetwork


class MixedRowsError(ConfigError):
    """A layer mixes the rows of a minibatch where the learner cannot allow that."""


def check_layers(policy: PolicyJob, model: PolicyNetwork) -> None:
    config = policy.config
    if not model.mode_dependent:
        return
    if model.trains_in_eval_mode:
        needs = f"algorithm.name={config.algorithm.name} has to train the very policy that acted"
    elif config.num_learners > 1:
        needs = f"num_learners={config.num_learners} has to give the update of a single learner"
    else:
        return
    if layer := _random_layer(model):
        raise ConfigError(
            f"{needs}, and the model's {layer} draws random numbers. Remove it, give it a dropout "
            "of 0, or call eval() on it."
        )
    if _mixes_rows(model, training=not model.trains_in_eval_mode):
        raise MixedRowsError(
            f"{needs}, and the model's output for one row depends on another env copy's. In place "
            "of a BatchNorm on the batch's own statistics, use a LayerNorm."
        )


def _random_layer(model: PolicyNetwork) -> str | None:
    """Name the innermost module that draws random numbers in training, if one does."""
    found: list[str] = []
    with _undone(model), ExitStack() as hooks:
        before = _generator_state(model.device)

        def watcher(name: str) -> Callable[..., None]:
            def note(module: nn.Module, *_: object) -> None:
                if not torch.equal(_generator_state(model.device), before):
                    found.append(f"{type(module).__name__} ({name})")

            return note

        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(module.register_forward_hook(watcher(name)))
        model.outputs(model.blank_inputs())
    return next(iter(found), None)


def _mixes_rows(model: PolicyNetwork, training: bool) -> bool:
    """Return whether changing the last row's observation changes the first row's outputs."""

    def first_row(fill: int) -> Tensor:
        rows = model.blank_inputs()
        if (tail := model.filter.codec.tail) is None:
            rows["obs"][-1] = fill
        else:  # each block gets that many items, which are all zeros
            obs = rows["obs"] = nn.functional.pad(rows["obs"], (0, 1))
            obs[-1, : tail.start] = fill
            obs[-1, tail.block_columns], obs[-1, tail.block_columns + 1] = tail.shortest, fill
        with _undone(model):
            output = model.outputs(rows)[0] if training else model(rows)
        return torch.cat([output.distribution.params[0], output.value[:1]])

    return not torch.allclose(first_row(0), first_row(1), atol=1e-6, equal_nan=True)


def _generator_state(device: torch.device) -> Tensor:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_gpu])


@contextmanager
def _undone(model: PolicyNetwork) -> Iterator[None]:
    """Leave no trace in the generators or in running statistics."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with (
        torch.no_grad(),
        torch.random.fork_rng([] if model.device.type == "cpu" else [model.device]),
    ):
        yield
        for buffer, before in saved:
            buffer.copy_(before)
