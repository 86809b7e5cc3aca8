"""Calls that reach an env through its wrappers."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from rlkit.errors import ConfigError, did_you_mean

_INNER = "env", "aec_env", "unwrapped"
# Gymnasium defines these as reads. Of any other method nothing is known.
_READS = "get_wrapper_attr", "has_wrapper_attr", "get_attr"


class Call(NamedTuple):
    """A method to call, or an attribute to read."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    is_a_repeat: bool = False
    """Whether it is made again, on a new env, and nobody waits for its answer."""

    @property
    def has_arguments(self) -> bool:
        return bool(self.args or self.kwargs)

    def is_same_as(self, other: "Call") -> bool:
        with suppress(ConfigError):
            return self.name == other.name and self._comparable() == other._comparable()
        return False

    def pickled(self) -> bytes:
        try:
            return cloudpickle.dumps(self)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"call('{self.name}'): its arguments cannot be sent to a worker ({error})."
            ) from None

    def _comparable(self) -> list[bytes]:
        """Pickle each argument apart, since one pickle would also record identities."""
        arguments = *self.args, *(part for item in sorted(self.kwargs.items()) for part in item)
        return [Call(self.name, (argument,), {}).pickled() for argument in arguments]

    def reaches(self, env: Any) -> bool:
        return any(hasattr(layer, self.name) for layer in layers(env))

    def on(self, env: Any) -> Any:
        """Make the call on the outermost wrapper that has the name, or else on the env."""
        if self.is_a_repeat and not (self.has_arguments or self.reaches(env)):
            return None  # an attribute that the env sets only once it has stepped
        for layer in layers(env):
            if hasattr(layer, self.name):
                found = getattr(layer, self.name)
                if callable(found):
                    return found(*self.args, **self.kwargs)
                if self.has_arguments:
                    raise ConfigError(
                        f"call('{self.name}'): that is not a method, so it takes no arguments. To "
                        f"change it: call('set_wrapper_attr', '{self.name}', value)."
                    )
                return found
        known = {name for layer in layers(env) for name in dir(layer)}
        raise ConfigError(
            f"call('{self.name}'): neither the env nor its wrappers have that."
            f"{did_you_mean(self.name, known)}"
        )


ASK_FOR_MASKS = Call("action_masks", (), {})


class CallLog:
    """Every call that the envs have had, in order, for envs that are made later."""

    def __init__(self) -> None:
        self.entries: list[tuple[Call, int]] = []
        """With how many times in a row each was made."""

    def add(self, call: Call, times: int = 1) -> None:
        if call.name in _READS:
            return
        call = call._replace(is_a_repeat=True)
        if self.entries and self.entries[-1][0].is_same_as(call):
            times += self.entries.pop()[1]
        self.entries.append((call, times))

    def resume(self, saved: Iterable[tuple[Call, int]]) -> list[Call]:
        """Take in a checkpoint's calls, and return those that this start has not made again."""
        unmatched, missing = self.to_repeat(), []
        earlier = CallLog()
        for call, times in saved:
            earlier.add(call, times)
        for call in earlier.to_repeat():
            again = (index for index, made in enumerate(unmatched) if made.is_same_as(call))
            if (index := next(again, None)) is None:
                missing.append(call)
            else:
                del unmatched[index]
        self.entries = []
        for call in (*unmatched, *earlier.to_repeat()):
            self.add(call)
        return missing

    def to_repeat(self) -> list[Call]:
        return [call for call, times in self.entries for _ in range(times)]


def layers(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, and then the env."""
    while env is not None:
        yield env
        inner = (getattr(env, name, None) for name in _INNER)
        env = next((each for each in inner if each is not None and each is not env), None)


def layers_of_a_copy(env: Any) -> Iterator[Any]:
    """Return a vector env's layers, followed by those of its first copy if it has separate ones."""
    yield from layers(env)
    if isinstance(copies := getattr(env.unwrapped, "envs", None), list) and copies:
        yield from layers(copies[0])
