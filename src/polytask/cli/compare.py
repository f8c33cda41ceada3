"""`polytask compare`: plan the comparison, run it, and print its result."""

import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console

from polytask.cli.options import parse_command
from polytask.comparison.conclusion import conclude
from polytask.comparison.display import show_comparison
from polytask.comparison.execution import PREPARED, execute
from polytask.comparison.setup import set_up
from polytask.core.errors import PolytaskError, count, listing
from polytask.core.interrupts import Interrupted
from polytask.run.display import say, show_data, shown_path
from polytask.run.resume import resume_command


def main(arguments: Sequence[str]) -> None:
    _, location, assignments = parse_command("compare", arguments)
    console = Console(highlight=False)
    with ExitStack() as lock:
        folder, plan, data, launcher_settings = set_up(assignments, location, lock)
        show_data(console, data)
        say(console, f"Comparing {listing(plan.models)} over {count(plan.seeds, 'seed')}, in {shown_path(folder)}")
        again = resume_command(shown_path(folder), plan.fullest_settings, "compare")
        try:
            execute(folder, plan, launcher_settings, location, console)
        except (Interrupted, KeyboardInterrupt) as stop:
            say(console, f"\nStopped. To continue: {again}")
            sys.exit(128 + getattr(stop, "number", signal.SIGINT))
        result = conclude(folder, plan, data)
        shutil.rmtree(folder / PREPARED, ignore_errors=True)
    show_comparison(console, result, folder)
    if result["failed"]:
        name, error = next(iter(result["failed"].items()))
        raise PolytaskError(f"{name} failed, and was left out: {error} To try what failed again: {again}")
