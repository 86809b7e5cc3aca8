"""Recognises passwords, tokens and keys, and hides them in whatever is saved or shown.

A secret is known by the name that it is given under, by its place in a URI, by the prefix that its
issuer gives it, or as the value of an environment variable that is named like one.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from rlkit.references import HIDDEN

_STARS = "***"
_URI_PASSWORD = re.compile(r"""(?<=://)([^:/@\s"']*):(?!\d+/)[^\s"']*@""")
_URI_OPTION = re.compile(
    r"""(?i)([?&;]\w*(?:password|passwd|pwd|token|secret|key|sig|signature)\\?=)[^&;\s'"]+"""
)
_ISSUED = re.compile(
    r"\b(?:sk[-_]|gh[opsu]_|github_pat_|glpat-|hf_|xox[abp]-|AKIA|AIza)(?=[\w-]*\d)[\w-]{12,}"
    r"|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]+"  # a JSON Web Token
    r"|(?<=\bBearer )[\w+/=.~-]{8,}"
    r"|(?<=://)[\w-]{20,}(?=@)"  # a token in place of a user's name
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+"
)
_ASSIGNMENT = re.compile(
    r"""(?:--(?P<flag>[\w-]+) +|(?P<name>[\w-]+)(?P<sign>["']?\\?[=:] ?))"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|(?:\\ |\S)+))"""
)
_PASSWORD = re.compile(r"password|passwd|passphrase|(^|_)pwd$")
_CREDENTIAL = re.compile(
    r"secret|credential|authorization|webhook|(api|access|private|licen[cs]e)_?key"
    r"|(^|_)(auth|token|cookies?)$"
)
_PERHAPS_A_CREDENTIAL = re.compile(r"key$|(^|_)(login|pass|pw|pat|bearer|jwt|licen[cs]e|sas)$")
"""Names that hold one only if the value looks random. Under others it could be a hash or an id."""
_RANDOM_KEY = re.compile(r"(?=.*\d)[\w+/=.-]{16,}")
_NAME_THINGS = "policies", "callback_config", "score_ranges", "columns", "spaces", "points_at"
"""Their entries are named after policies, callbacks, envs or fields, such as `secret_agent`."""


def without_password(uri: str) -> str:
    return _URI_OPTION.sub(rf"\1{_STARS}", _URI_PASSWORD.sub(rf"\1:{_STARS}@", uri))


def has_hidden_password(uri: str) -> bool:
    return f":{_STARS}@" in uri or f"={_STARS}" in uri


def has_hidden_secret(text: str) -> bool:
    return HIDDEN in text or has_hidden_password(text)


def without_secrets(value: Any, name: str = "") -> Any:
    """Return a copy of plain data, or of text such as a command, with every secret replaced.

    `name` is the key that the value is given under, which may be dotted.
    """
    return _hidden(value, name.split("."), tuple(secret_variables().values()))


def argument_without_secrets(argument: str) -> str:
    """Return a `key=value` of the command line with every secret replaced."""
    key, is_set, text = argument.partition("=")
    if not is_set or re.search(r"\s", key):
        return without_secrets(argument)
    if re.fullmatch(r"""["']?\$\{oc\.env:\w+\}["']?""", text):
        return argument
    # Where an entry of a dict ends is not plain from the text, so all of the dict goes.
    entries = re.findall(r"""[{,] *["']?([\w-]+)["']? *:""", text) if "{" in text else ()
    if any(_is_secret(name, "text") for name in entries):
        return f"{key}={HIDDEN}"
    return f"{key}={without_secrets(text, key)}"


def message_without_secrets(message: str) -> str:
    """Like `without_secrets`, for sentences, in which `api_key: no such option` holds none."""
    return _in_text(message, tuple(secret_variables().values()), is_prose=True)


def secret_variables() -> dict[str, str]:
    """Return the environment variables whose values are secrets wherever they turn up."""
    return {
        name: os.environ[name]
        for name in _named_like_secrets(tuple(os.environ))
        # Not a word such as "postgres", which has other uses, and not a path.
        if _RANDOM_KEY.fullmatch(os.environ[name]) and not os.environ[name].startswith(("/", "."))
    }


@lru_cache(maxsize=1)
def _named_like_secrets(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if _is_secret(name, "0123456789abcdef")]


def _hidden(value: Any, path: list[str], known: tuple[str, ...]) -> Any:
    names = (name for above, name in pairwise(["", *path]) if above not in _NAME_THINGS)
    if any(_is_secret(name, value) for name in names):
        return HIDDEN
    if isinstance(value, Mapping):
        # Whatever is above has been judged, and matters only for what it says of these names.
        above = [name for name in path[-1:] if name in _NAME_THINGS]
        return {k: _hidden(x, [*above, *str(k).split(".")], known) for k, x in value.items()}
    if isinstance(value, list | tuple):  # perhaps a program's arguments: --api-key, and then one
        return [
            _hidden(entry, [flag if isinstance(flag, str) and _is_a_flag(flag) else ""], known)
            for flag, entry in pairwise(["", *value])
        ]
    return _in_text(value, known) if isinstance(value, str) else value


def _is_a_flag(text: str) -> bool:
    return bool(re.fullmatch(r"--[\w-]+", text))


def _is_secret(name: str, value: Any) -> bool:
    is_plain = isinstance(value, str | int | float | Mapping | list | tuple)
    if not is_plain or not value or isinstance(value, bool):
        return False
    words = re.sub("(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    if _PASSWORD.search(words):
        return True
    if isinstance(value, str) and re.fullmatch(r"[\d.,]{1,8}|[<\[].*[>\]]", value):
        return False  # a size, or a tokenizer's special token
    if _CREDENTIAL.search(words):
        return not isinstance(value, int | float)
    looks_random = isinstance(value, str) and _RANDOM_KEY.fullmatch(value)
    return bool(looks_random and _PERHAPS_A_CREDENTIAL.search(words))


def _is_a_module(assignment: re.Match[str]) -> bool:
    """Tell `secret_maze:Maze` from `{secret:abc}` and from `X-Api-Key:abc`."""
    is_an_entry = assignment.string[: assignment.start()].rstrip().endswith(("{", ",", ";"))
    return assignment["sign"] == ":" and assignment["name"].isidentifier() and not is_an_entry


def _in_text(text: str, known: tuple[str, ...], is_prose: bool = False) -> str:
    text = _ISSUED.sub(HIDDEN, without_password(text))
    for secret in known:
        text = text.replace(secret, HIDDEN)
    for found in reversed(list(_ASSIGNMENT.finditer(text))):
        value = found["value"].strip("\"'")
        is_spared = value.startswith((_STARS, HIDDEN)) or (is_prose and found["sign"] == ": ")
        is_spared |= _is_a_module(found)
        if not is_spared and _is_secret(found["flag"] or found["name"], value):
            text = text[: found.end()] + text[found.end() :].replace(found["value"], HIDDEN, 1)
    return text
