"""Python objects in a config, and what a saved config keeps of them."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

from rlkit.errors import ConfigError

HIDDEN = "<hidden>"
"""What stands for a secret in everything that is saved or shown."""

_UNNAMED, _OBJECT = "(...)", "<Python object "


class Reference(str):
    """The `module:name` of an object that was given in place of one, together with the object.

    Only the name is saved. Where importing it would give something else, as for an instance or a
    `functools.partial`, it ends in `(...)`.
    """

    target: Any

    @classmethod
    def to(cls, target: Any) -> Self:
        reference = cls(target.__name__ if isinstance(target, ModuleType) else _name_of(target))
        reference.target = target
        return reference

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _name_of(target: Any) -> str:
    # A partial has its function in `func`, and an AlgorithmSpec its class in `make`.
    inner = getattr(target, "func", None) or getattr(target, "__dict__", {}).get("make") or target
    named = inner if hasattr(inner, "__qualname__") else type(inner)
    is_whole = named is target and not hasattr(target, "__self__")
    return f"{named.__module__}:{named.__qualname__}{'' if is_whole else _UNNAMED}"


def short_name(name: str) -> str:
    """Return the last word of a `module:name`, or all of any other name."""
    if ":" not in name:
        return name
    return name.removesuffix(_UNNAMED).rpartition(":")[2].rpartition(".")[2].strip("<>")


def cannot_be_imported(name: str) -> bool:
    """Return whether it is the saved name of an instance, a partial, a lambda or a local."""
    return name.endswith(_UNNAMED) or "<" in name


def is_tied_to_its_process(name: str) -> bool:
    return cannot_be_imported(name) or name.startswith("__main__:")


def placeholder(value: object) -> str:
    """Return what is saved for an option that is not plain data."""
    return f"{_OBJECT}{value!r}>"


def holds_placeholder(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(holds_placeholder, value))
    return isinstance(value, str) and value.startswith(_OBJECT)


def holds_hidden(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(holds_hidden, value))
    return isinstance(value, str) and any(mark in value for mark in (HIDDEN, ":***@", "=***"))


def refuse_placeholders(options: Mapping[str, Any], key: str) -> None:
    for name, value in options.items():
        if holds_hidden(value):
            raise ConfigError(
                f"{key}.{name} is a secret, which was not saved with the run. Give the key again, "
                "or set the environment variable that it came from."
            )
        if holds_placeholder(value):
            raise LostObjectError(f"{key}.{name}={value}")


class LostObjectError(ConfigError):
    """A saved config names an object that only the process which saved it had."""

    def __str__(self) -> str:
        key = self.args[0].partition("=")[0].partition("[")[0]
        argument = key.removeprefix("model.").removeprefix("custom_").partition("_")[0]
        for_models = (
            (f" To load the policy, pass {argument}= to load_policy.")
            if key.startswith("model.")
            else ""
        )
        return (
            f"{self.args[0]} was given as a Python object, and a run saves only its name. Give it "
            f'again: rlkit.train(overrides={{"resume": RUN_DIR, "{key}": ...}}). On the command '
            f"line, set {key} to something that can be written there, such as module:name."
            f"{for_models}"
        )
