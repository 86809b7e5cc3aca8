"""The Python side of modules and other objects, which a recording would freeze."""

from collections.abc import Iterable, Iterator
from numbers import Number
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_LONGEST_SETTING = 64


def python_state(owners: Iterable[object]) -> list[Any]:
    """Return a value that changes when an attribute, a layer, a hook or a frozen flag does."""
    state: list[Any] = []
    for part in _parts(owners):
        attributes = getattr(part, "__dict__", {})
        state.append(type(part))
        state += [(n, _summary(x)) for n, x in attributes.items() if n not in _BOOKKEEPING]
        if isinstance(part, nn.Module):
            state += [tuple(hooks or ()) for hooks in _hook_tables(part)]
            state += [(id(p), p.requires_grad) for p in part.parameters(recurse=False)]
            state += map(id, part.buffers(recurse=False))
    return state


def counters(owners: Iterable[object]) -> dict[str, object]:
    """Return their numbers, flags and text, and their lists' lengths, by "place Class.name"."""
    return {
        f"{place} {type(part).__name__}.{name}": len(x) if isinstance(x, list) else repr(x)
        for place, part in enumerate(_parts(owners))
        for name, x in getattr(part, "__dict__", {}).items()
        if _is_a_scalar(x) or isinstance(x, list)
    }


def _parts(owners: Iterable[object]) -> Iterator[object]:
    for owner in owners:
        yield from owner.modules() if isinstance(owner, nn.Module) else [owner]


def hooked_module(roots: Iterable[nn.Module]) -> str | None:
    """Name the first module that has a hook, on itself or on a parameter."""
    modules = (module for root in roots for module in root.modules())
    return next((type(module).__name__ for module in modules if any(_hook_tables(module))), None)


def settings_of(root: nn.Module) -> dict[str, dict[str, Any]]:
    """Return each module's numbers, flags and text, for a copy of it in another process."""
    return {
        name: {n: x for n, x in vars(module).items() if _is_a_scalar(x) and n not in _BOOKKEEPING}
        for name, module in root.named_modules()
    }


def apply_settings(root: nn.Module, settings: dict[str, dict[str, Any]]) -> None:
    for name, module in root.named_modules():
        vars(module).update(settings.get(name, {}))


def _hook_tables(module: nn.Module) -> Iterator[Any]:
    for name in _HOOKS:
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
