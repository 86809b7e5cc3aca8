"""The settings of an entry, which are taken one by one, so that none is lost without a word."""

from typing import Any

from rlkit.config.rules import Rule, spell
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment

_NOT_OF_LEARNING = (
    *("verbose", "device", "tensorboard_log", "stats_window_size", "optimize_memory_usage"),
    *("monitor_kwargs", "handle_timeout_termination", "copy_info_dict", "use_sde_at_warmup"),
)


class Settings:
    """A zoo entry's settings that have not been translated yet."""

    def __init__(self, given: Any, result: Experiment, prefix: str = "") -> None:
        if not isinstance(given, dict):
            raise ConfigError(f"{prefix[:-1]}: {spell(given)} should hold keys and values.")
        self._left = {name: value for name, value in given.items() if value is not None}
        self._result, self._prefix = result, prefix

    def take(self, name: str, default: Any = None, rule: Rule | None = None) -> Any:
        value = self._left.pop(name, default)
        return value if rule is None else rule.check(self._prefix + name, value)

    def section(self, name: str) -> "Settings":
        return Settings(self.take(name, {}), self._result, f"{self._prefix}{name}.")

    def carry(self, name: str, ours: str, default: Any = None) -> Any:
        """Give one of our keys the value, if there is one."""
        if (value := self.take(name, default)) is None:
            return None
        return self._result.set(ours, self._prefix + name, value)[0]

    def leave_out(self, why: str, *names: str) -> None:
        for name in names:
            if self.take(name):
                self._drop(name, why)

    def close(self) -> None:
        for name in self._left:
            self._drop(name, "rlkit has no such setting")

    def _drop(self, name: str, why: str) -> None:
        self._result.left_out[f"{self._prefix}{name}"] = why
        if name not in _NOT_OF_LEARNING:
            self._result.lost.append(f"{self._prefix}{name}")
