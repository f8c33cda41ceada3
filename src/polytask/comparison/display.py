"""What a comparison prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.metrics.values import shown
from polytask.report.comparison import by_task, group_items, interval, model_table, signed
from polytask.run.display import say, show_table, shown_path

SHOWN_TASKS = 12  # with more, only the line for all tasks together is shown


def show_comparison(console: Console, result: Mapping[str, Any], folder: Path) -> None:
    _show_gains(console, result)
    table = model_table(result)
    show_table(console, table.header, [list(map(str, row)) for row in table.rows], numbers_from=1)
    console.print()
    groups = group_items(result)
    if len(groups) > 1:
        for text, command in groups:
            say(console, f"{text}\n  {command}")
    say(console, result["answer"])
    best_run = Path(result["models"][result["recommended"]]["run_dir"])
    say(console, f"Run folder: {shown_path(best_run)}")
    say(console, f"Report: {shown_path(folder / 'report.html')}")


def _show_gains(console: Console, result: Mapping[str, Any]) -> None:
    overall, *tasks = by_task(result).items()
    rows = []
    for task, by_model in [overall, *tasks] if len(tasks) <= SHOWN_TASKS else [overall]:
        for index, (name, scores) in enumerate(by_model.items()):
            title = f"{task} {scores['metric']}" if index == 0 else ""
            is_baseline = result["models"][name]["baseline"] == name
            gain = ("", "", "") if is_baseline else (signed(scores["gain"]), interval(scores), scores["verdict"])
            rows.append((title, name, shown(scores["mean"]), *gain))
    show_table(console, ("test rows", "model", "mean", "gain", "95% interval", "verdict"), rows, numbers_from=2)
