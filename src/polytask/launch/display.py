"""Prints the results of a sweep."""

import re
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from polytask.core.errors import count
from polytask.launch.sweep import Entry, varied
from polytask.metrics.values import shown
from polytask.run.display import say, shown_path
from polytask.run.terminal_table import show_table

SHOWN_RUNS = 50


def show_sweep(console: Console, entries: Sequence[Entry], saved: Path) -> None:
    keys = varied(entries)
    rows = []
    for entry in entries[:SHOWN_RUNS]:
        values = (_short(entry.overrides.get(key, "")) for key in keys)
        rows.append((entry.folder.name, *values, entry.status, shown(entry.score("val")), shown(entry.score("test"))))
    titles = (key.replace(".", ".\n") for key in keys)  # narrow, since a search has many
    score = "weighted\nscore" if any(entry.is_weighted for entry in entries) else "score"
    show_table(console, ("run", *titles, "status", f"val {score}", f"test {score}"), rows, numbers_from=len(keys) + 2)
    say(console, f"\nAll {count(len(entries), 'run')}: {shown_path(saved)}")
    if entries[0].score() is not None:
        chosen_on = "out-of-fold" if "cv" in (entries[0].metrics or ()) else "validation"
        say(console, f"Best on {chosen_on} rows: {shown_path(entries[0].folder)}")


def _short(value: str) -> str:
    """Rounds a searched rate, which has seventeen digits."""
    return f"{float(value):.3g}" if re.fullmatch(r"\d\.\d{7,}(e-\d+)?", value) else value
