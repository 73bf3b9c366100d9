"""What every request passes before it reaches a route: who sent it, its size, and the room in the queue."""

import hmac
import re
from collections.abc import Collection

import anyio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...base.errors import counted, shown
from .errors import Refusal
from .settings import ServerSettings, is_loopback


class Gate:
    """ASGI middleware. It also turns errors into replies, and cancels the request of a client that has gone."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, public_paths: Collection[str]) -> None:
        self.app, self.settings, self.public_paths = app, settings, public_paths
        self.admitted = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            self._check_sender(scope)
            await (self._admit if scope["method"] == "POST" else self.app)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await Refusal.of(error).response()(scope, receive, send)

    def _check_sender(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not self.settings.api_key:
            _check_local(headers)
        elif scope["path"].removeprefix(scope.get("root_path", "")) not in self.public_paths:
            _check_key(headers, self.settings.api_key)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request takes its place in the queue before its body is read, so that the queue bounds memory too."""
        request = Request(scope, receive)
        if request.query_params:
            raise Refusal(400, "the URL has parameters, which are not read; send them in the body")
        self._check_size(int(request.headers.get("Content-Length", 0)))
        if self.admitted > self.settings.max_queue:
            busy = counted(self.admitted, "request")
            raise Refusal(503, f"the server is busy with {busy}, which fills its queue; try again later", "queue_full")
        self.admitted += 1
        try:
            await self._run_while_connected(scope, [await self._read_body(request)], receive, send)
        finally:
            self.admitted -= 1

    async def _read_body(self, request: Request) -> Message:
        chunks, size = [], 0
        with anyio.move_on_after(self.settings.transfer_seconds):
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                self._check_size(size)
            return {"type": "http.request", "body": b"".join(chunks)}
        raise Refusal(408, f"the body took over {self.settings.transfer_seconds:g} seconds to arrive; send it again")

    def _check_size(self, size: int) -> None:
        if size > self.settings.max_body_bytes:
            raise too_large("the body is", self.settings)

    async def _run_while_connected(self, scope: Scope, unread: list[Message], receive: Receive, send: Send) -> None:
        async def replay() -> Message:
            if not unread:
                await anyio.sleep_forever()
            return unread.pop()

        async def send_in_time(message: Message) -> None:
            with anyio.move_on_after(self.settings.transfer_seconds) as deadline:
                await send(message)
            if deadline.cancelled_caught:  # A client that stops reading must not keep its place in the queue.
                tasks.cancel_scope.cancel()

        async def cancel_on_disconnect() -> None:
            await receive()  # After the body, the only message left is that the client has gone.
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_disconnect)
            try:
                await self.app(scope, replay, send_in_time)
            except Exception as error:  # The task group would wrap it in an exception group.
                await Refusal.of(error).response()(scope, replay, send_in_time)
            tasks.cancel_scope.cancel()


def too_large(subject: str, settings: ServerSettings) -> Refusal:
    message = f"{subject} over the server's limit of {settings.max_body_mib} MiB; send a smaller file"
    return Refusal(413, message, "request_too_large")


def _check_key(headers: Headers, api_key: str) -> None:
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), api_key.encode()):
        message = "the API key is missing or wrong; send it in the header 'Authorization: Bearer KEY'"
        raise Refusal(401, message, "invalid_api_key")


def _check_local(headers: Headers) -> None:
    """Keep out the sites that are open in a browser on this machine.

    A site can post a form to loopback, which shows in `Origin`, or point its own name at it, which shows in `Host`.
    """
    host, origin = headers.get("Host", ""), headers.get("Origin")
    if not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        message = f"a server without an API key answers only as localhost, not as {shown(host)}; start it with a key"
        raise Refusal(403, message, "foreign_host")
    if origin not in (None, f"http://{host}"):
        message = f"a server without an API key answers only its own web page, not one from {shown(origin)}"
        raise Refusal(403, message, "foreign_origin")
