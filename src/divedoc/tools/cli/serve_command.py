"""The command that serves a model over HTTP."""

import sys
from importlib.util import find_spec
from typing import Annotated

import typer
from typer import Option

from ..server.settings import ServerSettings
from .parameters import AllowedHosts, Codec, DeviceName, DTypeName, MaxNewTokens, Model

EXTRA_MODULES = ("anyio", "pydantic", "python_multipart", "starlette", "uvicorn")

commands = typer.Typer()


@commands.command()
def serve(
    model: Model = None,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="DIVEDOC_API_KEY", help="Clients send it as a bearer token.")] = None,
    max_body_mib: Annotated[int, Option(min=1, help="The largest request.")] = ServerSettings.max_body_mib,
    max_pages: Annotated[int, Option(min=1, help="The most pages in a request.")] = ServerSettings.max_pages,
    max_new_tokens: MaxNewTokens = None,
    max_queue: Annotated[int, Option(min=0, help="How many requests may wait.")] = ServerSettings.max_queue,
    allowed_hosts: AllowedHosts = None,
    codec: Codec = None,
    device: DeviceName = None,
    dtype: DTypeName = None,
) -> None:
    """Serve a model over HTTP: a web page, POST /ask, and OpenAI's chat completions."""
    settings = ServerSettings(
        api_key=api_key,
        max_body_mib=max_body_mib,
        max_pages=max_pages,
        max_new_tokens=max_new_tokens,
        max_queue=max_queue,
        allowed_hosts=allowed_hosts or (),
        codec=codec,
    )
    settings.check_host(host)
    if not all(map(find_spec, EXTRA_MODULES)):
        sys.exit("divedoc: serve needs the serve extra; in divedoc's checkout, run: pip install '.[serve]'")
    from ..server.run import listen, load_app, serve_forever

    with listen(host, port) as listener:  # A port that is taken shows before the weights are loaded.
        serve_forever(load_app(model, settings, device, dtype), listener)
