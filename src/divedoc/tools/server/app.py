"""The routes, as an ASGI application."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from transformers import PreTrainedModel

from ...processing import DIVEdocProcessor
from .ask_route import ask
from .chat_route import ANY_MODEL, chat
from .errors import Refusal
from .gate import Gate
from .service import Service
from .settings import ServerSettings

Endpoint = Callable[[Request], Awaitable[Response]]

STATIC = Path(__file__).parent / "static"
WEB_PAGE = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/script.js": ("script.js", "text/javascript"),
}
# The browser itself then refuses anything from outside, any inline script, and to show the page in a frame.
WEB_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    processor: DIVEdocProcessor, model: PreTrainedModel, settings: ServerSettings | None = None, name: str = ANY_MODEL
) -> Starlette:
    """`name` is the model's id in /v1/models. The application takes the model for itself."""
    service = Service(processor, model.eval(), name, settings or ServerSettings())
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "divedoc"}
    public = {path: _static_file(*file) for path, file in WEB_PAGE.items()} | {"/health": _constant({"status": "ok"})}
    routes = [
        *(Route(path, endpoint) for path, endpoint in public.items()),
        Route("/ask", partial(ask, service), methods=["POST"]),
        Route("/v1/chat/completions", partial(chat, service), methods=["POST"]),
        Route("/v1/models", _constant({"object": "list", "data": [card]})),
        Route(f"/v1/models/{name}", _constant(card)),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Gate, settings=service.settings, public_paths=public.keys())],
        exception_handlers={HTTPException: _http_error},
    )


def _constant(content: object) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return JSONResponse(content)

    return endpoint


def _static_file(name: str, media_type: str) -> Endpoint:
    content = (STATIC / name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=WEB_PAGE_HEADERS, media_type=media_type)

    return endpoint


async def _http_error(request: Request, error: Exception) -> Response:
    """Starlette's own errors, such as an unknown path, get the same shape as ours."""
    response = Refusal.of(error).response()
    response.headers.update(getattr(error, "headers", None) or {})
    return response
