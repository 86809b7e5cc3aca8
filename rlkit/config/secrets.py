"""Passwords, tokens and keys, which stay in the run's directory and go into nothing that is shared.

A secret is known by the name that it is given under, by its place in a URI, or by the prefix that
its issuer gives it.
"""

import re
from collections.abc import Mapping
from typing import Any

from rlkit.references import HIDDEN

_STARS = "***"
_URI_PASSWORD = re.compile(r"""(?<=://)([^:/@\s"']*):(?!\d+/)[^\s"']*@""")
_URI_OPTION = re.compile(
    r"""(?i)([?&;]\w*(?:password|passwd|pwd|token|secret|key|sig|signature)\\?=)[^&;\s'"]+"""
)
_ISSUED = re.compile(
    r"\b(?:sk-|gh[opsu]_|github_pat_|glpat-|hf_|xox[abp]-|AKIA)(?=[\w-]*\d)[\w-]{12,}"
)
_ASSIGNMENT = re.compile(
    r"""(?:--(?P<flag>[\w-]+) +|(?P<name>[\w-]+)["']?\\?[=:] ?)(?=(?P<value>"[^"]*"|'[^']*'|\S+))"""
)
_PASSWORD = re.compile(r"password|passwd|passphrase|(^|_)pwd$")
_CREDENTIAL = re.compile(
    r"secret|credential|authorization|(api|access|private|licen[cs]e)_?key|(^|_)(auth|token)$"
)
_RANDOM_KEY = re.compile(r"(?=.*\d)[\w+/=.-]{16,}")


def without_password(uri: str) -> str:
    return _URI_OPTION.sub(rf"\1{_STARS}", _URI_PASSWORD.sub(rf"\1:{_STARS}@", uri))


def has_hidden_password(uri: str) -> bool:
    return f":{_STARS}@" in uri or f"={_STARS}" in uri


def without_secrets(value: Any, name: str = "") -> Any:
    """Return a copy of plain data, or of text such as a command, with every secret replaced."""
    if _is_secret(name, value):
        return HIDDEN
    if isinstance(value, Mapping):
        return {key: without_secrets(entry, str(key)) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(entry) for entry in value]
    return _in_text(value) if isinstance(value, str) else value


def _is_secret(name: str, value: Any) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])|-", "_", name.rpartition(".")[2]).lower()
    if not value or isinstance(value, bool):
        return False
    if _PASSWORD.search(words):
        return True
    if isinstance(value, str) and re.fullmatch(r"[\d.,]{1,8}|[<\[].*[>\]]", value):
        return False  # a size, or a tokenizer's special token
    if _CREDENTIAL.search(words):
        return isinstance(value, str | Mapping | list)
    return words.endswith("key") and isinstance(value, str) and bool(_RANDOM_KEY.fullmatch(value))


def _in_text(text: str) -> str:
    text = _ISSUED.sub(HIDDEN, without_password(text))
    for found in reversed(list(_ASSIGNMENT.finditer(text))):
        value = found["value"].strip("\"'")
        if not value.startswith(_STARS) and _is_secret(found["flag"] or found["name"], value):
            text = text[: found.end()] + text[found.end() :].replace(found["value"], HIDDEN, 1)
    return text
