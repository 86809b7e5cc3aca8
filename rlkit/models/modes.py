"""torch's training and eval modes.

A module rests in the mode that its author left it in, so `module.eval()` and `module.train()` mean
what they do in torch. rlkit switches to eval mode only for the length of a call.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn

_MODELESS = (
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterDict, nn.Identity, nn.Flatten),
    *(nn.Linear, nn.Conv2d, nn.LayerNorm, nn.Tanh, nn.ReLU, nn.ELU, nn.SiLU, nn.GELU),
)


def mode_dependent(root: nn.Module) -> list[nn.Module]:
    """Return the modules that may behave differently in the two modes."""
    return [module for module in root.modules() if not _is_modeless(module)]


def _is_modeless(module: nn.Module) -> bool:
    if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
        return not module.dropout
    return type(module) in _MODELESS or type(module).__module__.startswith("rlkit.")


@contextmanager
def in_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def start_training(root: nn.Module) -> None:
    """Call `train()`, which a module may override, and keep eval mode wherever it was chosen."""
    chosen = [module for module in root.modules() if not module.training]
    root.train()
    for module in chosen:
        module.training = False
    FrozenLayers().follow(root)


class FrozenLayers:
    """Keeps a layer in eval mode while all its parameters are frozen, so its statistics stay."""

    def __init__(self) -> None:
        self._held: set[nn.Module] = set()

    def follow(self, *roots: nn.Module) -> None:
        frozen = {
            inner
            for root in roots
            for module in root.modules()
            if {parameter.requires_grad for parameter in module.parameters()} == {False}
            for inner in mode_dependent(module)
        }
        for module in self._held - frozen:
            module.training = True
        self._held = {module for module in frozen if module.training or module in self._held}
        for module in self._held:
            module.training = False
