"""The Python side of modules, which a copy of them has to follow."""

from collections.abc import Iterable, Iterator
from numbers import Number
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

HOOK_TABLES = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_LONGEST_SETTING = 64


def python_state(root: nn.Module) -> list[Any]:
    """Return a value that changes when an attribute, a layer, a hook or a frozen flag does."""
    state: list[Any] = []
    for part in root.modules():
        state.append(type(part))
        state += [(n, _summary(x)) for n, x in vars(part).items() if n not in BOOKKEEPING]
        state += [tuple(hooks or ()) for hooks in _hook_tables(part)]
        state += [(id(p), p.requires_grad) for p in part.parameters(recurse=False)]
        state += map(id, part.buffers(recurse=False))
    return state


def hooked_module(roots: Iterable[nn.Module]) -> str | None:
    """Name the first module that has a hook, on itself or on a parameter."""
    modules = (module for root in roots for module in root.modules())
    return next((type(module).__name__ for module in modules if any(_hook_tables(module))), None)


def settings_of(root: nn.Module) -> dict[str, dict[str, Any]]:
    """Return each module's numbers, flags and text, for a copy of it in another process."""
    return {
        name: {n: x for n, x in vars(module).items() if _is_a_scalar(x) and n not in BOOKKEEPING}
        for name, module in root.named_modules()
    }


def apply_settings(root: nn.Module, settings: dict[str, dict[str, Any]]) -> None:
    for name, module in root.named_modules():
        vars(module).update(settings.get(name, {}))


def _hook_tables(module: nn.Module) -> Iterator[Any]:
    for name in HOOK_TABLES:
        yield getattr(module, name)
        yield getattr(torch_module, f"_global{name}")
    for parameter in module.parameters(recurse=False):
        yield parameter._backward_hooks
        yield parameter._post_accumulate_grad_hooks


def _is_a_scalar(value: Any) -> bool:
    return isinstance(value, Number | str)


def _summary(value: Any) -> Any:
    if _is_a_scalar(value):
        return value
    if isinstance(value, list | tuple | dict) and len(value) <= _LONGEST_SETTING:
        entries = value.values() if isinstance(value, dict) else value
        return [entry if _is_a_scalar(entry) else id(entry) for entry in entries]
    return value.data_ptr() if isinstance(value, Tensor) else id(value)
