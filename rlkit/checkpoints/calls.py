"""The calls that have set the envs up, as a checkpoint holds them."""

import logging
from collections.abc import Iterable
from typing import Any

from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.errors import TrainingError
from rlkit.messages import log_once


def storable_calls(log: CallLog) -> list[Any]:
    stored = []
    for call, times in log.entries:
        try:
            if not _is_public(call):
                raise TrainingError
            stored.append(to_storable([*call[:3], times], "call"))
        except TrainingError:
            log_once(
                logging.WARNING,
                f"a resumed run will not get call('{call.name}') again. A checkpoint "
                "holds calls of public methods, with numbers, text, arrays, lists and dicts.",
            )
    return stored


def calls_from(stored: Iterable[Any]) -> list[tuple[Call, int]]:
    entries = [(Call(*call), times) for *call, times in map(from_storable, stored)]
    return [entry for entry in entries if _is_public(entry[0])]


def _is_public(call: Call) -> bool:
    return not call.name.startswith("_")
