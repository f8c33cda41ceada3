"""Runs a comparison that is set up, concludes it and prints the result."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from polytask.comparison.conclusion import conclude
from polytask.comparison.preparing import PREPARED
from polytask.comparison.setup import Setup
from polytask.core.errors import count, listing
from polytask.core.process import environment
from polytask.report.comparison import MANY_TASKS, basis, gain_lines, model_table, task_set_items
from polytask.report.paper import SUMMARY, explanation, paper_table
from polytask.run.display import say, show_data, shown_path
from polytask.run.executor import Executor
from polytask.run.runner import run_planned
from polytask.run.terminal_table import show_table
from polytask.tables.dataset import TableDataset


def run_comparison(setup: Setup, console: Console, report: bool = True) -> dict[str, Any]:
    """Returns the content of compare.json. Without `report`, no pages and no configs for groups of tasks are written."""
    folder, plan = setup.folder, setup.plan
    if isinstance(setup.data, TableDataset):
        show_data(console, setup.data, plan.folds)
    folds = f" and {plan.folds} folds" if plan.folds else ""
    place = f", in {shown_path(folder)}" if report else ""
    say(console, f"Comparing {listing(plan.models)} over {count(plan.seeds, 'seed')}{folds}{place}")
    runs = {
        name: run._replace(settings=run.settings.in_logger_group(folder.name), report=report)
        for of_model in setup.runs.values()
        for name, run in of_model.items()
    }
    with environment(WANDB_RUN_ID=None):  # it names one run
        Executor(folder / "runs", run_planned, console, setup.launcher.if_named()).try_all(runs)
    result = conclude(setup, report)
    shutil.rmtree(folder / PREPARED, ignore_errors=True)
    _show(console, result)
    if report:
        if run_dir := result["models"][result["recommended"]]["run_dir"]:
            say(console, f"Run folder: {shown_path(Path(run_dir))}")
        say(console, f"Report: {shown_path(folder / 'report.html')}, beside table.csv and table.tex")
    return result


def _show(console: Console, result: Mapping[str, Any]) -> None:
    paper = paper_table(result, MANY_TASKS)
    show_table(console, paper.header, [list(map(str, row)) for row in paper.rows], 1, together=len(SUMMARY))
    console.print(Text(f"\n{explanation(result)}"))
    for table, numbers_from in ((gain_lines(result), 2), (model_table(result), 1)):
        if table.rows:
            show_table(console, table.header, [list(map(str, row)) for row in table.rows], numbers_from)
    console.print()
    task_sets = task_set_items(result)
    for item in task_sets if len(task_sets) > 1 else ():
        say(console, item if isinstance(item, str) else "\n  ".join(item))
    if sentences := basis(result):
        say(console, sentences)
    say(console, result["answer"])
