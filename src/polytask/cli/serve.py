"""`polytask serve` answers HTTP requests with a model."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

from polytask.cli.saved_model import DEVICE, model_parser
from polytask.core.errors import PolytaskError, warn


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("serve", "Answer POST /predict and POST /rank with a saved model.", reads_files=False)
    parser.add_argument("--host", default="127.0.0.1", help="by default only this machine can connect; 0.0.0.0 for all")
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="a further name in requests' Host header"
    )
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--workers", type=int, default=1, help="processes, each with a copy of the model; default: 1")
    parser.add_argument("--token", help="the bearer token that requests must send; default: $POLYTASK_TOKEN, or none")
    parser.add_argument("--device", default="auto", help=DEVICE)
    options = parser.parse_args(arguments)
    token = os.environ.get("POLYTASK_TOKEN") if options.token is None else options.token
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    if token is not None and not (token and token.isascii() and token.isprintable() and " " not in token):
        parser.error("The token is empty, or has a space or a letter outside ASCII")
    if not find_spec("fastapi") or not find_spec("uvicorn"):
        raise PolytaskError('Serving needs the serve extra. In a checkout: pip install ".[serve]"')
    from polytask.serving.guards import is_loopback
    from polytask.serving.server import Served, serve

    is_local = is_loopback(options.host)
    if not token and not is_local:
        warn("Anyone who can reach this machine can use the model. To prevent that, set POLYTASK_TOKEN.")
    served = Served(
        run_dir=options.run_dir,
        device=options.device,
        plugins=options.plugin,
        token=token,
        workers=options.workers,
        hosts=[options.host, *options.allow_host],
        is_local=is_local,
    )
    serve(
        served, options.host, options.port, lambda url: print(f"Serving on {url}, described at {url}/docs", flush=True)
    )
