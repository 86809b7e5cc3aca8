"""Calls that reach an env through its wrappers."""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle

from rlkit.errors import ConfigError, did_you_mean

_INNER = "env", "aec_env", "unwrapped"


class Call(NamedTuple):
    """A method to call, or an attribute to read."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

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
                if self.args or self.kwargs:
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
