"""A comparison that is set up, from its runs to its result."""

import shutil
from typing import Any

from rich.console import Console

from polytask.comparison.conclusion import conclude
from polytask.comparison.preparing import PREPARED
from polytask.comparison.setup import Setup
from polytask.core.errors import count, listing
from polytask.run.display import say, show_data, shown_path
from polytask.run.job import PlannedRun


def run_comparison(setup: Setup, console: Console, report: bool = True) -> dict[str, Any]:
    """Returns the content of compare.json. Without `report`, no pages and no configs for groups of tasks are written."""
    folder, plan, data, frames, launcher = setup
    show_data(console, data, plan.folds)
    folds = f" and {plan.folds} folds" if plan.folds else ""
    place = f", in {shown_path(folder)}" if report else ""
    say(console, f"Comparing {listing(plan.models)} over {count(plan.seeds, 'seed')}{folds}{place}")
    runs = {name: PlannedRun(settings, frames, folder / PREPARED, report) for name, settings in plan.runs.items()}
    launcher.try_all(folder / "runs", runs, console)
    result = conclude(folder, plan, data, report)
    shutil.rmtree(folder / PREPARED, ignore_errors=True)
    return result
