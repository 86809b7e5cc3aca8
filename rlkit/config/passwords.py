"""Passwords in URIs, which are neither saved nor shown."""

import re

_HIDDEN = "***"
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):.*@")
_SECRET_OPTION = re.compile(r"(?i)([?&;]\w*(?:password|passwd|pwd|token|secret)\\?=)[^&;\s'\"]+")


def without_password(uri: str) -> str:
    return _SECRET_OPTION.sub(rf"\1{_HIDDEN}", _PASSWORD.sub(rf"\1:{_HIDDEN}@", uri))


def has_hidden_password(uri: str) -> bool:
    return f":{_HIDDEN}@" in uri or f"={_HIDDEN}" in uri
