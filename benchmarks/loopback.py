"""A server on loopback and a plain client for it, for the benchmarks and the tests."""

import base64
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple

from starlette.applications import Starlette

from divedoc.tools.server.run import http_server, listen

CHAT = "/v1/chat/completions"
BOUNDARY = "0f6c1de3b7a94c52"
JSON = {"Content-Type": "application/json"}


class Request(NamedTuple):
    method: str
    path: str
    body: Any = None
    headers: Mapping[str, str] = {}

    def with_headers(self, **headers: str) -> Request:
        return self._replace(headers={**self.headers, **headers})


class Received(NamedTuple):
    status: int
    headers: Any
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def events(self) -> list[Any]:
        *lines, last = self.body.decode().removesuffix("\n\n").split("\n\n")
        if last != "data: [DONE]":
            raise ValueError(f"the stream ends with {last!r}")
        return [json.loads(line.removeprefix("data: ")) for line in lines]


def ask(content: bytes | None, question: str | None, filename: str = "page.png", **fields: object) -> Request:
    values = {"question": question, **fields}
    parts = [(f'name="{name}"', str(value).encode()) for name, value in values.items() if value is not None]
    if content is not None:
        parts.append((f'name="file"; filename="{filename}"', content))
    return multipart(parts)


def multipart(parts: list[tuple[str, bytes]]) -> Request:
    body = b"".join(
        f"--{BOUNDARY}\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + value + b"\r\n"
        for names, value in parts
    )
    headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
    return Request("POST", "/ask", body + f"--{BOUNDARY}--\r\n".encode(), headers)


def part(page: bytes | str) -> dict[str, Any]:
    """A PDF as a `file` part, and any other content or a URL as an `image_url` part."""
    if isinstance(page, str):
        return {"type": "image_url", "image_url": {"url": page}}
    text = base64.b64encode(page).decode()
    if page.startswith(b"%PDF"):
        return {"type": "file", "file": {"filename": "scan.pdf", "file_data": f"data:application/pdf;base64,{text}"}}
    return part(f"data:image/png;base64,{text}")


def first_message(question: str, *pages: bytes | str) -> dict[str, Any]:
    return {"role": "user", "content": [*map(part, pages), {"type": "text", "text": question}]}


def chat(question: str, *pages: bytes | str, **parameters: object) -> Request:
    body = {"model": "divedoc", "messages": [first_message(question, *pages)], **parameters}
    return Request("POST", CHAT, json.dumps(body).encode(), JSON)


def connect(port: int) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", port, timeout=120)


def receive(connection: HTTPConnection) -> Received:
    response = connection.getresponse()
    return Received(response.status, response.headers, response.read())


def send(port: int, request: Request) -> Received:
    with closing(connect(port)) as connection:
        connection.request(*request)
        return receive(connection)


@contextmanager
def serving(app: Starlette) -> Iterator[int]:
    """Run the application on a thread of this process, and give its port."""
    server, listener = http_server(app, "warning"), listen("127.0.0.1", 0)
    thread = threading.Thread(target=server.run, args=([listener],))
    port = listener.getsockname()[1]
    thread.start()
    try:
        send(port, Request("GET", "/health"))
        yield port
    finally:
        server.should_exit = True
        thread.join()
