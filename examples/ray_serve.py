"""Deploy the application of `divedoc serve` as replicas on Ray Serve, one for each GPU or share of a machine.

Ray joins the cluster in RAY_ADDRESS, or starts one here. Every node needs the model, and divedoc[serve].
"""

import threading
from pathlib import Path
from typing import Annotated

import typer
from ray import serve
from starlette.applications import Starlette

from divedoc.tools.server.run import load_app
from divedoc.tools.server.settings import ServerSettings

SPARE_REQUESTS = 8  # Ray passes on more than a replica's queue holds, so that /health and refusals do not wait.
SHUTDOWN_SECONDS = 600  # for running requests to finish. Ray's default is shorter than one answer on a CPU.


def main(
    model: Annotated[str | None, typer.Option(help="A repo, or a folder that all nodes share.")] = None,
    replicas: int = 2,
    gpus: Annotated[float, typer.Option(help="For each replica.")] = 0,
    cpus: Annotated[float, typer.Option(help="For each replica. It sets the number of threads too.")] = 1,
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    port: int = 8000,
    api_key: Annotated[str | None, typer.Option(envvar="DIVEDOC_API_KEY")] = None,
    max_new_tokens: int | None = None,
) -> None:
    settings = ServerSettings(api_key=api_key, max_new_tokens=max_new_tokens)
    try:
        settings.check_host(host)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    source = str(Path(model).resolve()) if model and Path(model).is_dir() else model

    def build() -> Starlette:
        """It runs in each replica, which sees only its own GPU."""
        return load_app(source, settings)

    deployment = serve.deployment(
        serve.ingress(build)(),
        name="divedoc",
        num_replicas=replicas,
        ray_actor_options={"num_gpus": gpus, "num_cpus": cpus},
        max_ongoing_requests=settings.max_queue + SPARE_REQUESTS,
        max_queued_requests=settings.max_queue,
        graceful_shutdown_timeout_s=SHUTDOWN_SECONDS,
    )
    serve.start(http_options={"host": host, "port": port})
    serve.run(deployment.bind(), name="divedoc")
    print(f"Serving at http://{host}:{port}; press Ctrl-C to stop", flush=True)
    try:
        threading.Event().wait()
    except KeyboardInterrupt:
        serve.delete("divedoc")


if __name__ == "__main__":
    typer.run(main)
