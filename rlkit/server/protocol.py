"""The messages of the protocol, and its limits."""

import json
import marshal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

VERSION = 1
DEEPEST_NESTING = 32
LARGEST_NUMBER = 1e15
"""Up to this, squares fit in float32, and whole numbers are exact in JSON."""


def _as_whole(value: Any) -> Any:
    """JSON has one kind of number, and some languages write every one with a decimal point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


EpisodeId = Annotated[
    str,
    Field(pattern=r"^[\w.-]{1,64}$", description="Chosen by the client, and new for each episode."),
]
StepNumber = Annotated[
    int,
    Field(
        ge=1,
        le=2**53,
        description="How many actions the episode has taken, this one included.",
    ),
    BeforeValidator(_as_whole),
]


class Refusal(Exception):  # noqa: N818
    """A request that is answered with this HTTP status and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def because_of(cls, status: int, error: Exception | str) -> "Refusal":
        """Make one from an error whose text may quote a request of any length."""
        return cls(status, f"{(str(error) or repr(error))[:500].rstrip('.')}.")


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    def fingerprint(self) -> int:
        """Return what a repeat of this request has too. Its info may differ, as by a time."""
        # Version 2 writes equal values alike, and is far quicker than JSON for floats.
        return hash(marshal.dumps(_in_order(vars(self) | {"info": None}), 2))


def _in_order(value: Any) -> Any:
    """Some languages write an object's keys in another order each time."""
    if type(value) is dict:
        return {key: _in_order(value[key]) for key in sorted(value)}
    if type(value) is list and not {dict, list}.isdisjoint(map(type, value)):
        return list(map(_in_order, value))
    return value


class Start(_Message):
    """Begins an episode, and asks for its first action."""

    episode: EpisodeId
    observation: Any
    action_mask: Any = None
    partial: bool = Field(False, description="It began earlier, so its return is not scored.")


class Step(_Message):
    """Reports what the latest action led to, and asks for the next."""

    episode: EpisodeId
    step: StepNumber
    observation: Any
    reward: float = Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)
    terminated: bool = False
    truncated: bool = False
    action_mask: Any = None
    info: dict[str, Any] | None = None


class Abandon(_Message):
    """Gives an episode up. Its steps are kept, and its return is not scored."""

    episode: EpisodeId


class Answer(BaseModel):
    """The action to take, which is null once the episode is over."""

    action: Any


class Problem(BaseModel):
    """What was wrong. A request that is refused with a 4xx status changes nothing."""

    error: str


CALLS: dict[str, type[Start | Step | Abandon]] = {"start": Start, "step": Step, "abandon": Abandon}


def read_message(body: bytes | str, call: str | None = None) -> Start | Step | Abandon:
    """Return the message, or raise a `Refusal`. With no `call`, the body names it."""
    fields = _parse_json(body)
    name = call or fields.pop("call", None)
    if not (isinstance(name, str) and name in CALLS):
        raise Refusal(422, f"call should be one of {', '.join(CALLS)}.")
    # Pydantic would make an error for each, and cannot name one that is not valid Unicode.
    if unknown := fields.keys() - CALLS[name].model_fields.keys():
        known = ", ".join(CALLS[name].model_fields)
        raise Refusal(422, f"{min(unknown)[:64]!r} is not a field of {name}, which has {known}.")
    try:
        return CALLS[name].model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal.because_of(422, ": ".join(map(str, [*first["loc"], first["msg"]]))) from None


def _parse_json(body: bytes | str) -> dict[str, Any]:
    try:
        parsed = json.loads(body)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal(400, f"The request is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise Refusal(400, "The request should be a JSON object.")
    level: list[Any] = [parsed]
    for _ in range(DEEPEST_NESTING):
        inside = (x for part in level for x in (part.values() if type(part) is dict else part))
        if not (level := [x for x in inside if type(x) in (dict, list)]):
            return parsed
    raise _too_deep()


def _too_deep() -> Refusal:
    return Refusal(400, f"The request is nested more than {DEEPEST_NESTING} deep.")
