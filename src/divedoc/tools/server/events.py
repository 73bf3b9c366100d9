"""A reply that is sent piece by piece, as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from .errors import Refusal

Event = dict[str, Any]
Outgoing = Event | Refusal | None  # None ends the stream.
Report = Callable[[Event], object]  # It may be called on any thread.

HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # The second keeps nginx from holding events back.


class EventStream(Response):
    """Sends what `produce` reports. That runs as a task of its own, so a slow reader never holds up the model."""

    def __init__(self, produce: Callable[[Report], Coroutine[None, None, None]]) -> None:
        self.produce = produce

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[Outgoing] = asyncio.Queue()
        task = loop.create_task(self._fill(lambda event: loop.call_soon_threadsafe(outbox.put_nowait, event)))
        try:
            first = await outbox.get()
            if isinstance(first, Refusal):  # Nothing has been sent yet, so the error can have its own status.
                response = first.response()
            else:
                response = StreamingResponse(_lines(first, outbox), 200, HEADERS, "text/event-stream")
            await response(scope, receive, send)
        finally:
            task.cancel()

    async def _fill(self, put: Callable[[Outgoing], object]) -> None:
        try:
            await self.produce(put)
        except Exception as error:
            put(Refusal.of(error))
        put(None)


async def _lines(event: Outgoing, outbox: asyncio.Queue[Outgoing]) -> AsyncIterator[str]:
    while event is not None:
        yield f"data: {json.dumps(event.body() if isinstance(event, Refusal) else event)}\n\n"
        event = await outbox.get()
    yield "data: [DONE]\n\n"
