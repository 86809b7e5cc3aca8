"""The protocol over HTTP and a WebSocket. Run as a module, this prints its OpenAPI schema."""

import hmac
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from rlkit.server.connections import Connections
from rlkit.server.protocol import CALLS, VERSION, Answer, Problem, Refusal, read_message
from rlkit.server.sessions import Sessions

SUBPROTOCOL = "rlkit"
_REFUSALS = {
    400: "The body is not a JSON object, or is nested too deeply.",
    401: "The token is missing or wrong.",
    404: "The episode is not open. Start another, with `partial` if the simulation goes on.",
    409: "The episode's id has been used, or the step is out of turn.",
    413: "The body is larger than the server's limit.",
    422: "A field is missing or unknown, or the observation does not fit its space.",
    429: "Too many episodes are open. Send the request again later.",
    500: "The served policy failed on this observation, and the episode has been closed.",
    503: "The server is shutting down. Send the request again later.",
}


def make_app(
    sessions: Sessions, connections: Connections, about: dict[str, Any], max_bytes: int
) -> FastAPI:
    """`about` is what `GET /v1/about` answers."""
    app = FastAPI(title="rlkit", version=str(VERSION), docs_url=None, redoc_url=None)

    async def answer(scope: Scope, body: bytes | str, call: str | None = None) -> dict[str, Any]:
        with connections.answering(scope):
            return {"action": await sessions.answer(read_message(body, call))}

    def endpoint(call: str) -> Callable[[Request], Awaitable[Response]]:
        # The body is read here, and not by FastAPI, so that its limits come before any parsing.
        async def handle(request: Request) -> Response:
            try:
                body = await _body(request, max_bytes)
                return _json(200, await answer(request.scope, body, call))
            except Refusal as refusal:
                return _json(refusal.status, {"error": str(refusal)})

        return handle

    problems: dict[int | str, Any] = {
        n: {"model": Problem, "description": x} for n, x in _REFUSALS.items()
    }
    for call, model in CALLS.items():
        body = {
            "required": True,
            "content": {"application/json": {"schema": model.model_json_schema()}},
        }
        app.add_api_route(
            f"/v{VERSION}/{call}",
            endpoint(call),
            methods=["POST"],
            name=call,
            description=model.__doc__,
            responses={200: {"model": Answer}} | problems,
            openapi_extra={"requestBody": body, "security": [{"token": []}]},
        )

    @app.get(f"/v{VERSION}/about", openapi_extra={"security": [{"token": []}]})
    async def describe(request: Request) -> dict[str, Any]:
        """The protocol's version, the spaces and the limits."""
        with connections.answering(request.scope):
            return about

    @app.websocket(f"/v{VERSION}/socket")
    async def converse(socket: WebSocket) -> None:
        connections.note_request(socket.scope)
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            while (frame := await socket.receive())["type"] == "websocket.receive":
                try:
                    body = frame.get("text") or frame.get("bytes") or ""
                    reply = {"status": 200} | await answer(socket.scope, body)
                except Refusal as refusal:
                    reply = {"status": refusal.status, "error": str(refusal)}
                await socket.send_text(json.dumps(reply))

    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["components"]["securitySchemes"] = schemes
    return app


class RequireToken:
    """Lets nothing reach the app without the token. It comes in a header, and never in a URL."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = (value for name, value in scope["headers"] if name == b"authorization")
        offered = [value.partition(b" ")[2] for value in headers]
        # A browser's WebSocket can set no header, so it offers the token as a subprotocol.
        offered += [name.encode() for name in scope.get("subprotocols", ())]
        if any(hmac.compare_digest(each, self._token) for each in offered):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            problem = {"error": "Send the token in the header Authorization: Bearer TOKEN."}
            await _json(401, problem)(scope, receive, send)


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"The request is larger than the limit of {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise Refusal(400, "The request was cut off.") from None
    return bytes(body)


def _json(status: int, content: dict[str, Any]) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def openapi_schema() -> str:
    nobody: Any = None
    return json.dumps(make_app(nobody, nobody, {}, 0).openapi(), indent=1) + "\n"


if __name__ == "__main__":
    print(openapi_schema(), end="")
