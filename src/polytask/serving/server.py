"""Listens for requests, in one process or in several."""

import os
import socket
from collections.abc import Callable

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from polytask.core.errors import PolytaskError
from polytask.core.process import environment, usable_threads
from polytask.core.registry import import_plugins
from polytask.predictor import load
from polytask.serving.app import application

GRACE_SECONDS = 30  # for open requests, after SIGTERM


class Served(BaseModel):
    """Holds what each worker needs."""

    run_dir: str
    device: str
    plugins: list[str]
    token: str | None
    workers: int
    hosts: list[str]  # the names by which it may be called
    is_local: bool

    def application(self) -> FastAPI:
        import_plugins(self.plugins)
        torch.set_num_threads(max(usable_threads() // self.workers, 1))
        return application(load(self.run_dir, self.device), self.token, self.hosts, self.is_local)


def serve(served: Served, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves until SIGTERM or Ctrl-C. `announce` gets the address."""
    port = _free_port(host, port)
    app: FastAPI | str = served.application()  # also with workers, so that a bad model gets one message
    if served.workers > 1:
        app = f"{__name__}:worker_application"
    announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    with environment(POLYTASK_SERVED=served.model_dump_json()):
        uvicorn.run(
            app,
            factory=served.workers > 1,
            host=host,
            port=port,
            workers=served.workers,
            log_level="warning",
            timeout_graceful_shutdown=GRACE_SECONDS,
            timeout_worker_healthcheck=120,  # importing PyTorch takes longer than the default
        )


def worker_application() -> FastAPI:
    return Served.model_validate_json(os.environ["POLYTASK_SERVED"]).application()


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            return int(trial.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0]
        raise PolytaskError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None
