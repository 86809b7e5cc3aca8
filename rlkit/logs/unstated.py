"""What a file leaves open, so that a key has to say it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from rlkit.config.schema import DataConfig
from rlkit.errors import ConfigError

Read = TypeVar("Read")


class UnstatedError(ConfigError):
    """The logs cannot be read without one more `data` key.

    `likely` has values with which to look for whatever else they need. No run is made with them.
    """

    def __init__(self, message: str, **likely: Any) -> None:
        super().__init__(message)
        self.likely = likely


def asking_once(read: Callable[[DataConfig], Read], data: DataConfig) -> Read:
    """Return what `read` does, or raise one error that names all the keys that it lacks."""
    problems: list[str] = []
    while True:
        try:
            result = read(data)
        except ConfigError as error:
            if str(error) in problems:
                problems.append("No one set of keys fits all of that. Write the columns alike.")
                break
            problems.append(str(error))
            amended = replace(data, **error.likely) if isinstance(error, UnstatedError) else data
            if amended == data:
                break
            data = amended
        else:
            if not problems:
                return result
            break
    if len(problems) > 1:
        problems = [f"{data.path} cannot be read as it is:", *problems]
    raise ConfigError("\n- ".join(problems))


def as_typed(key: str, value: str | list[str]) -> str:
    """Spell a `data` key and its value so that both a shell and Hydra take them."""

    def quoted(text: str) -> str:
        return text if text.isascii() and text.replace("_", "").isalnum() else f'"{text}"'

    spelt = quoted(value) if isinstance(value, str) else f"[{','.join(map(quoted, value))}]"
    return f"data.{key}={spelt}" if spelt.isalnum() else f"'data.{key}={spelt}'"
