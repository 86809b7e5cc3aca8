"""Keeps the secrets of runs in the user's home directory, so that a run's own can be shared.

An entry pairs a value as the run's directory shows it with the value as it was given. It is handed
back only for that very value, so an edited run cannot have a key sent to another address.
"""

import json
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from rlkit.config.secrets import secret_variables
from rlkit.config.signatures import fingerprint, user_directory
from rlkit.messages import log_once
from rlkit.references import HIDDEN

_VARIABLE = re.compile(rf"{HIDDEN}\$\{{([^}}]+)\}}")


def deposit(pairs: Iterable[tuple[Any, Any]]) -> str | None:
    """Keep the pairs of a shown and a given value that differ. Return their receipt, if any."""
    text = json.dumps([[shown, given] for shown, given in pairs if shown != given])
    if text == "[]":
        return None
    for name, value in secret_variables().items():  # these are read anew, and never written down
        text = text.replace(value, f"{HIDDEN}${{{name}}}")
    try:
        path = _path_of(receipt := fingerprint(text)[:32])
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():
            with NamedTemporaryFile(dir=path.parent, delete=False) as new:  # for its owner only
                new.write(text.encode())
            Path(new.name).replace(path)
    except (OSError, RuntimeError) as error:
        log_once(logging.INFO, f"secrets are not kept, so a resume will ask for them: {error}")
        return None
    return receipt


def as_given(shown: Any, receipt: str | None) -> Any:
    """Return the value with its secrets, as far as this user has them."""
    if receipt and receipt.isalnum():
        with suppress(OSError, RuntimeError, ValueError):
            text = _VARIABLE.sub(_from_the_environment, _path_of(receipt).read_text("utf-8"))
            return next((given for seen, given in json.loads(text) if seen == shown), shown)
    return shown


def _from_the_environment(variable: re.Match[str]) -> str:
    return json.dumps(os.environ.get(variable[1], HIDDEN))[1:-1]


def _path_of(receipt: str) -> Path:
    return user_directory() / "secrets" / f"{receipt}.json"
