"""Calls that reach an env through its wrappers."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle

from rlkit.errors import ConfigError, did_you_mean

_INNER = "env", "aec_env", "unwrapped"
_QUESTIONS = "get_wrapper_attr", "has_wrapper_attr", "get_attr"


class Call(NamedTuple):
    """A method to call, or an attribute to read."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def has_arguments(self) -> bool:
        return bool(self.args or self.kwargs)

    @property
    def subject(self) -> tuple[Any, ...]:
        """What it sets. A name before other arguments says which, as in `set_wrapper_attr`."""
        is_named = len(self.args) > 1 and isinstance(self.args[0], str)
        return self.name, self.args[0] if is_named else bool(self.args), *sorted(self.kwargs)

    def pickled(self) -> bytes:
        try:
            return cloudpickle.dumps(self)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"call('{self.name}'): its arguments cannot be sent to a worker ({error})."
            ) from None

    def reaches(self, env: Any) -> bool:
        return any(hasattr(layer, self.name) for layer in layers(env))

    def on(self, env: Any) -> Any:
        """The answer of the outermost wrapper that has one, or else the env's."""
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


class CallLog:
    """The calls that have set the envs up, for envs that are made later.

    A call with arguments replaces the earlier one that set the same thing. One without is taken
    for a question, unless every copy answered None: then it is a command, and each time counts.
    """

    def __init__(self) -> None:
        self.entries: list[tuple[Call, int]] = []
        """With how many times in a row each was made."""

    def add(self, call: Call, answers: Sequence[Any] = (), times: int = 1) -> None:
        if call.has_arguments and call.name not in _QUESTIONS:
            kept = [entry for entry in self.entries if entry[0].subject != call.subject]
            self.entries = []
            for each in (*kept, (call, 1)):
                self._append(*each)
        elif not call.has_arguments and all(answer is None for answer in answers):
            self._append(call, times)

    def resume(self, saved: Iterable[tuple[Call, int]]) -> None:
        """What a checkpoint has comes after what this start has set, and includes its commands."""
        self.entries = [entry for entry in self.entries if entry[0].has_arguments]
        for call, times in saved:
            self.add(call, times=times)

    def to_repeat(self) -> list[Call]:
        return [call for call, times in self.entries for _ in range(times)]

    def _append(self, call: Call, times: int) -> None:
        if self.entries and self.entries[-1][0].subject == call.subject:
            times += self.entries.pop()[1]
        self.entries.append((call, times))


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the env."""
    while env is not None:
        yield env
        inner = (getattr(env, name, None) for name in _INNER)
        env = next((each for each in inner if each is not None and each is not env), None)


def layers_of_a_copy(env: Any) -> Iterator[Any]:
    """For a vector env of separate envs, those of the first follow its own."""
    yield from layers(env)
    if isinstance(copies := getattr(env.unwrapped, "envs", None), list) and copies:
        yield from layers(copies[0])
