"""The callbacks that a run names, called in that order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rlkit.config.schema import Config
from rlkit.data.batch import RowCountError
from rlkit.errors import ConfigError, TrainingError
from rlkit.importing import check_options
from rlkit.planning.model import callback_label
from rlkit.plugins.binding import bind
from rlkit.plugins.hookspecs import PROJECT, CallbackHooks
from rlkit.plugins.registry import Registry


class CallbackClass(NamedTuple):
    label: str
    who: str
    make: Any
    settings: Mapping[str, Any]

    @property
    def adds_loss(self) -> bool:
        return hasattr(getattr(self.make, "loss", None), f"{PROJECT}_impl")


def find_callbacks(config: Config, registry: Registry) -> tuple[CallbackClass, ...]:
    found: dict[str, CallbackClass] = {}
    for name in config.callbacks:
        label, plugin = callback_label(name), registry.find("callbacks", name, "callbacks").plugin
        who = f"Callback {label} (from {plugin})"
        make = registry.load("callbacks", name, "callbacks")
        settings = config.callback_config.get(label) or {}
        if label in found:
            raise ConfigError(f"callbacks: {label} is listed twice. Remove one.")
        if not isinstance(make, type):
            raise ConfigError(f"{who} is a {type(make).__name__}. Register its class.")
        if not isinstance(settings, Mapping):
            raise ConfigError(f"callback_config.{label}={settings}: expected keyword arguments.")
        check_options(make, settings, f"callback_config.{label}")
        found[label] = CallbackClass(label, who, make, settings)
    return tuple(found.values())


class Callback:
    def __init__(self, found: CallbackClass) -> None:
        self.label, self.who = found.label, found.who
        with self.blamed("__init__"):
            instance = found.make(**found.settings)
        self.views = dict(getattr(instance, "views", {}))
        self.hooks = bind(instance, CallbackHooks, found.who)

    def call(self, hook: str, **arguments: Any) -> Any:
        with self.blamed(hook):
            return next(iter(self.hooks[hook](**arguments)), None)

    @contextmanager
    def blamed(self, hook: str) -> Iterator[None]:
        try:
            yield
        except RowCountError as error:
            raise TrainingError(
                f"{self.who}, in {hook}, {error}. A callback cannot add or remove rows."
            ) from None
        except Exception as error:
            error.add_note(f"{self.who} raised this in {hook}.")
            raise


def implementing(callbacks: Sequence[Callback], hook: str) -> list[Callback]:
    return [callback for callback in callbacks if hook in callback.hooks]
