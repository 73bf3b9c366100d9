"""Load a checkpoint, and serve it until the process is told to stop."""

import atexit
import copy
import gc
import signal
import socket
import sys

import uvicorn
from starlette.applications import Starlette

from ..jobs.checkpoints import Checkpoint
from .app import create_app
from .settings import ServerSettings

PYTHON_GC_THRESHOLD = 2000


def load_app(
    source: str | None, settings: ServerSettings, device: str | None = None, dtype: str | None = None
) -> Starlette:
    checkpoint = Checkpoint(source)
    repo = checkpoint.repo
    name = repo.folder.resolve().name if repo.folder else str(repo.source)  # Clients are not shown a local path.
    vocabulary = checkpoint.processor.vocabulary_name
    target, number_type = checkpoint.placement(device, dtype)
    placement = f"on {target} in {str(number_type).removeprefix('torch.')}"
    print(f"Loading {name} {placement}, with the {vocabulary} vocabulary", file=sys.stderr)
    return create_app(checkpoint.processor, checkpoint.load(device, dtype), settings, name)


def listen(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Otherwise a reply's body waits up to 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(app: Starlette, log_level: str = "info") -> uvicorn.Server:
    logging = copy.deepcopy(uvicorn.config.LOGGING_CONFIG)
    # A program that reads only the address from standard output must not have the server block on a full pipe.
    logging["handlers"]["access"]["stream"] = "ext://sys.stderr"
    # h11 limits the size of a request's headers, which the other parser that uvicorn might pick does not.
    return uvicorn.Server(uvicorn.Config(app, http="h11", ws="none", log_config=logging, log_level=log_level))


def serve_forever(app: Starlette, listener: socket.socket) -> None:
    """On SIGTERM or Ctrl-C, uvicorn stops listening and finishes the requests that it has taken."""
    # The command line makes garbage collection rare, to start quickly. Here that would keep old requests in memory.
    gc.freeze()
    atexit.register(gc.unfreeze)  # Otherwise Triton, which torch loads, prints a list of leaks.
    gc.set_threshold(PYTHON_GC_THRESHOLD)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises the signal again once it has finished.
    host, port = listener.getsockname()[:2]
    print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    http_server(app).run([listener])
