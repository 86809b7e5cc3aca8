"""The calls that have set the envs up, as a checkpoint holds them."""

import logging
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.config.secrets import without_secrets
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.errors import ConfigError, TrainingError
from rlkit.messages import listed, log_once
from rlkit.references import holds_hidden

_MOST_LISTED = 10
_LOGS_IN = re.compile(r"(?i)(^|_)((log|sign)_?in|authenticate)($|_)")


class UnsavedCalls:
    """The calls that a checkpoint could not hold, which a resumed run has to be given again."""

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._owed = Counter[str]()
        self._made_at_start = Counter[str]()

    def resume(self, saved: Mapping[str, int]) -> None:
        """Each call that `on_run_start` has made again stands for one of these."""
        self._made_at_start = self._made()
        self._owed = Counter(saved) - self._made_at_start

    def require_given(self) -> None:
        if missing := self._missing():
            raise ConfigError(
                f"The checkpoint could not hold these calls of the envs: {_listed(missing)}. Make "
                "them again before training, with Trainer.call or with run.call in a callback's "
                "on_run_start. To go on without them, set resume_without_calls=true."
            )

    def state_dict(self) -> dict[str, int]:
        for label in (made := self._made()):
            log_once(
                logging.WARNING,
                f"a resumed run will have to be given {label} again. A checkpoint holds calls of "
                "public methods, with numbers, text, arrays, lists and dicts, and no secret.",
            )
        return dict(made + self._missing())

    def _missing(self) -> Counter[str]:
        """A call that is made after resuming stands for all that have its label."""
        given = self._made() - self._made_at_start if self._owed else ()
        return Counter({label: count for label, count in self._owed.items() if label not in given})

    def _made(self) -> Counter[str]:
        made = Counter[str]()
        for call, times in self._log.entries:
            if _stored(call, times) is None:
                made[_label(call)] += times
        return made


def storable_calls(log: CallLog) -> list[Any]:
    return [stored for entry in log.entries if (stored := _stored(*entry)) is not None]


def calls_from(stored: Iterable[Any]) -> list[tuple[Call, int]]:
    entries = [(Call(*call), times) for *call, times in map(from_storable, stored)]
    return [entry for entry in entries if _is_public(entry[0])]


def describe_calls(checkpoint: Mapping[str, Any]) -> str:
    """List the calls that a checkpoint's envs had had."""
    counts = Counter[str]()
    for call, times in calls_from(checkpoint["calls"]):
        # An argument is named by the one before it, as in set_wrapper_attr("token", ...).
        args = (_shown(value, name) for name, value in pairwise([call.name, *call.args]))
        options = (f"{name}={_shown(value, name)}" for name, value in call.kwargs.items())
        arguments = repr(call.name), *args, *options
        counts[f"call({', '.join(arguments)})"] += times
    return _listed(counts + Counter(checkpoint["unsaved_calls"]))


def _shown(value: Any, name: object) -> str:
    is_an_array = hasattr(value, "shape")
    return reprlib.repr(value if is_an_array else without_secrets(value, str(name)))


def _listed(counts: Mapping[str, int]) -> str:
    texts = [text if count == 1 else f"{text} {count} times" for text, count in counts.items()]
    return listed(texts, _MOST_LISTED)


def _label(call: Call) -> str:
    """Its name, with a first argument that is a name, such as the attribute that it sets."""
    named = [first for first in call.args[:1] if isinstance(first, str) and first.isidentifier()]
    named = [name for name in named if not _has_a_secret(Call(call.name, (name,), {}))]
    rest = ["..."] * (len(call.args) + len(call.kwargs) > len(named))
    return f"call({', '.join([repr(call.name), *map(repr, named), *rest])})"


def _stored(call: Call, times: int) -> Any:
    try:
        return (
            to_storable([*call[:3], times], "call")
            if _is_public(call) and not _has_a_secret(call)
            else None
        )
    except TrainingError:
        return None


def _has_a_secret(call: Call) -> bool:
    """Checkpoints get passed around. An argument goes by its keyword, or by the text before it."""
    if call.has_arguments and _LOGS_IN.search(call.name):
        return True
    named = *pairwise([call.name, *call.args]), *call.kwargs.items()
    return any(
        holds_hidden(without_secrets(value, name if isinstance(name, str) else ""))
        for name, value in named
    )


def _is_public(call: Call) -> bool:
    return not call.name.startswith("_")
