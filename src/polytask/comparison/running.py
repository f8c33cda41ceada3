"""Runs a comparison that is set up, concludes it and prints the result."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.comparison.conclusion import conclude
from polytask.comparison.preparing import PREPARED
from polytask.comparison.setup import Setup
from polytask.core.errors import count, listing
from polytask.core.process import environment
from polytask.report.comparison import basis, gain_lines, model_table, task_set_items
from polytask.run.display import say, show_data, show_table, shown_path
from polytask.run.executor import Executor
from polytask.run.job import PlannedRun
from polytask.run.runner import run_planned


def run_comparison(setup: Setup, console: Console, report: bool = True) -> dict[str, Any]:
    """Returns the content of compare.json. Without `report`, no pages and no configs for groups of tasks are written."""
    folder, plan, data, frames, launcher = setup
    show_data(console, data, plan.folds)
    folds = f" and {plan.folds} folds" if plan.folds else ""
    place = f", in {shown_path(folder)}" if report else ""
    say(console, f"Comparing {listing(plan.models)} over {count(plan.seeds, 'seed')}{folds}{place}")
    runs = {
        name: PlannedRun(
            settings.in_logger_group(folder.name),
            frames,
            folder / PREPARED if settings.folds == plan.folds else None,  # a blend may have folds of its own
            report,
        )
        for name, settings in plan.runs.items()
    }
    with environment(WANDB_RUN_ID=None):  # it names one run
        Executor(folder / "runs", run_planned, console, launcher.if_named()).try_all(runs)
    result = conclude(folder, plan, data, report)
    shutil.rmtree(folder / PREPARED, ignore_errors=True)
    _show(console, result)
    if report:
        say(console, f"Run folder: {shown_path(Path(result['models'][result['recommended']]['run_dir']))}")
        say(console, f"Report: {shown_path(folder / 'report.html')}")
    return result


def _show(console: Console, result: Mapping[str, Any]) -> None:
    for table, numbers_from in ((gain_lines(result), 2), (model_table(result), 1)):
        show_table(console, table.header, [list(map(str, row)) for row in table.rows], numbers_from)
    console.print()
    task_sets = task_set_items(result)
    if len(task_sets) > 1:
        for text, command in task_sets:
            say(console, f"{text}\n  {command}")
    say(console, basis(result))
    say(console, result["answer"])
