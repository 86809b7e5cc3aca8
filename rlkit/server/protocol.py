"""The messages of the protocol, its limits, and the conversion of its JSON to and from spaces."""

import json
from typing import Annotated, Any, NoReturn

import numpy as np
from gymnasium import Space, spaces
from pydantic import BaseModel, ConfigDict, Field

VERSION = 1
DEEPEST_NESTING = 32
LARGEST_NUMBER = 1e15
"""Anything larger could ruin the statistics that all clients' steps are normalised by."""

EpisodeId = Annotated[
    str,
    Field(pattern=r"^[\w.-]{1,64}$", description="Chosen by the client, and new for each episode."),
]


class Refusal(Exception):  # noqa: N818
    """A request that is answered with this HTTP status and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Start(_Message):
    """Begins an episode, and asks for its first action."""

    episode: EpisodeId
    observation: Any
    action_mask: Any = None
    partial: bool = Field(False, description="It began earlier, so its return is not scored.")


class Step(_Message):
    """Reports what the latest action led to, and asks for the next."""

    episode: EpisodeId
    step: int = Field(
        ge=1, description="How many actions the episode has taken, this one included."
    )
    observation: Any
    reward: float = Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)
    terminated: bool = False
    truncated: bool = False
    action_mask: Any = None
    info: dict[str, Any] = Field(default_factory=dict)


class Abandon(_Message):
    """Gives an episode up. Its steps are kept, and its return is not scored."""

    episode: EpisodeId


class Answer(BaseModel):
    """The action to take, which is null once the episode is over."""

    action: Any


class Problem(BaseModel):
    """What was wrong. A request that is refused changes nothing."""

    error: str


CALLS: dict[str, type[Start | Step | Abandon]] = {"start": Start, "step": Step, "abandon": Abandon}


def parse_json(body: bytes | str) -> dict[str, Any]:
    try:
        parsed = json.loads(body, parse_constant=_refuse_constant)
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


def _refuse_constant(name: str) -> NoReturn:
    raise Refusal(400, f"The request holds {name}, and every number has to be finite.")


def from_json(space: Space[Any] | None, value: Any, name: str) -> Any:
    """Return the value with arrays for its numbers. Whether it fits the space is checked later."""
    if isinstance(space, spaces.Graph):
        if not (isinstance(value, dict) and "nodes" in value):
            raise ValueError(f"{name} should be an object with nodes, edges and edge_links")
        own = {"nodes": space.node_space, "edges": space.edge_space, "edge_links": None}
        return spaces.GraphInstance(
            *(from_json(x, value.get(k), f"{name}.{k}") for k, x in own.items())
        )
    if isinstance(value, dict):
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        if isinstance(space, spaces.Sequence):
            return from_json(space.feature_space, value, name)
        if parts and (unknown := value.keys() - parts.keys()):
            raise ValueError(f"{name} has the key {min(unknown)[:64]!r}, and its space does not")
        return {key: from_json(parts.get(key), x, f"{name}.{key}") for key, x in value.items()}
    if isinstance(value, list) and isinstance(space, spaces.Tuple):
        if len(value) != len(space):
            raise ValueError(f"{name} has {len(value)} parts, and its space has {len(space)}")
        return tuple(from_json(*pair, name) for pair in zip(space, value, strict=True))
    if isinstance(value, list) and isinstance(space, spaces.Sequence) and not space.stack:
        return tuple(from_json(space.feature_space, item, name) for item in value)
    takes_text = isinstance(space, spaces.Text | spaces.Discrete)  # a category may have a name
    if (isinstance(value, str) and takes_text) or (value is None and "." in name and space is None):
        return value
    return _numbers(value, name)


def _numbers(value: Any, name: str) -> np.ndarray | None:
    if value is None and name.endswith(".edges"):
        return None
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "fiub" or not (np.abs(array + 0.0) <= LARGEST_NUMBER).all():
        raise ValueError(f"{name} should hold only numbers, of at most {LARGEST_NUMBER:g} in size")
    return array.astype(float) if array.dtype.kind == "b" else array


def to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_json(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
