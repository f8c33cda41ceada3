"""`polytask compare` plans a comparison, runs it and prints its result."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from polytask.cli.options import parse_command
from polytask.comparison.running import run_comparison
from polytask.comparison.setup import set_up
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.run.display import say, shown_path
from polytask.run.resume import resume_command
from polytask.training.targets import TARGET


def main(arguments: Sequence[str]) -> None:
    _, location, assignments = parse_command("compare", arguments)
    console = Console(highlight=False)
    with ExitStack() as lock:
        setup = set_up(assignments, location, {}, lock)
        again = resume_command(shown_path(setup.folder), setup.plan.fullest_settings, "compare")
        if TARGET in str(setup.plan.variants):  # which `resume=` would need to be given again
            again = f"repeat the command with hydra.run.dir={shown_path(setup.folder)}"
        try:
            result = run_comparison(setup, console)
        except (Interrupted, KeyboardInterrupt) as stop:
            say(console, f"\nStopped. To continue: {again}")
            sys.exit(128 + getattr(stop, "number", signal.SIGINT))
    if result["failed"]:
        name, error = next(iter(result["failed"].items()))
        raise PolytaskError(f"{name} failed, and was left out: {error} To try what failed again: {again}")
