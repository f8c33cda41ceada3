"""Prints the result of a comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.report.comparison import basis, gain_lines, model_table, task_set_items
from polytask.run.display import say, show_table, shown_path


def show_comparison(console: Console, result: Mapping[str, Any]) -> None:
    gains = gain_lines(result)
    show_table(console, gains.header, [list(map(str, row)) for row in gains.rows], numbers_from=2)
    table = model_table(result)
    show_table(console, table.header, [list(map(str, row)) for row in table.rows], numbers_from=1)
    console.print()
    task_sets = task_set_items(result)
    if len(task_sets) > 1:
        for text, command in task_sets:
            say(console, f"{text}\n  {command}")
    say(console, basis(result))
    say(console, result["answer"])


def show_folders(console: Console, result: Mapping[str, Any], folder: Path) -> None:
    best_run = Path(result["models"][result["recommended"]]["run_dir"])
    say(console, f"Run folder: {shown_path(best_run)}")
    say(console, f"Report: {shown_path(folder / 'report.html')}")
