"""A client of rlkit's protocol. It needs only the standard library, so it can be copied out."""

import http.client
import json
import os
import secrets
import time
import uuid
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

TOKEN_VARIABLE = "RLKIT_TOKEN"
_TRY_AGAIN = 429, 502, 503, 504  # a proxy answers 502 or 504 while the server is away
_UNKNOWN_EPISODE, _PAUSE_S = 404, 0.2


class ServerError(RuntimeError):
    """The server refused a request. `status` is the HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    """A client of the simulator protocol, for one episode at a time. Make one for each simulator.

    While the server is away or full, it tries again for `patience_s`. If the server has forgotten
    the episode, as after a resume, the rest is sent as a new episode that is not scored.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:5555", token: str | None = None, patience_s: float = 300
    ) -> None:
        address = urlsplit(url)
        kind = (
            http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        )
        self._connection = kind(address.netloc, timeout=patience_s)
        self._prefix, self._token, self._patience_s = address.path.rstrip("/"), token, patience_s
        self._episode, self._step, self._is_open = "", 0, False

    def start(self, observation: Any, *, action_mask: Any = None, partial: bool = False) -> Any:
        """Begin an episode, and return its first action. One that is still open is abandoned."""
        if self._is_open:
            self.abandon()  # or it would keep another client out until it timed out
        self._episode, self._step = uuid.uuid4().hex, 0
        return self._post(
            "start", observation=observation, action_mask=action_mask, partial=partial
        )

    def step(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: dict[str, Any] | None = None,
        *,
        action_mask: Any = None,
    ) -> Any:
        """Report what the last action led to. Return the next, or None if the episode is over."""
        outcome = {"reward": reward, "terminated": bool(terminated), "truncated": bool(truncated)}
        seen = {"observation": observation, "action_mask": action_mask, "info": info or {}}
        try:
            action = self._post("step", step=self._step + 1, **outcome, **seen)
        except ServerError as error:
            if error.status != _UNKNOWN_EPISODE:
                raise
            self._is_open = False
            if terminated or truncated:
                return None
            return self.start(observation, action_mask=action_mask, partial=True)
        self._step += 1
        return action

    def abandon(self) -> None:
        """Give up the current episode. Its steps are kept, and its return is not scored."""
        self._post("abandon")

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _post(self, call: str, **fields: Any) -> Any:
        body = json.dumps(_plain({"episode": self._episode, **fields}))
        deadline = time.monotonic() + self._patience_s
        while True:
            try:
                # The token is looked up late, since the server makes it when it first starts.
                self._token = self._token or find_token()[0]
                headers = {
                    "Authorization": f"Bearer {self._token}",
                    "Content-Type": "application/json",
                }
                self._connection.request("POST", f"{self._prefix}/v1/{call}", body, headers)
                response = self._connection.getresponse()
                action = _action_in(response)
                self._is_open = action is not None
                return action
            except (OSError, http.client.HTTPException, ServerError) as error:
                is_final = isinstance(error, ServerError) and error.status not in _TRY_AGAIN
                if is_final or time.monotonic() > deadline:
                    raise
                self._connection.close()
                time.sleep(_PAUSE_S)


def _action_in(response: http.client.HTTPResponse) -> Any:
    text = response.read().decode(errors="replace")
    try:
        answer = json.loads(text)
        if response.status == http.HTTPStatus.OK:
            return answer["action"]
        message = answer["error"]
    except (ValueError, LookupError, TypeError):  # a proxy's own page
        message = " ".join(text.split())[:200]
    raise ServerError(response.status, message)


def token_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "rlkit", "token")


def find_token(create: bool = False) -> tuple[str, str]:
    """Return the token and where it is from: the environment, or else this user's own file."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return token, TOKEN_VARIABLE
    path = token_file()
    if create and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"token.{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(secrets.token_hex(32), "utf-8")
        draft.replace(path)
    return path.read_text("utf-8").strip(), str(path)


def _plain(value: Any) -> Any:
    if hasattr(value, "edge_links"):  # a Gymnasium graph
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value
