"""Shows what knowing each label is worth to each task."""

from collections.abc import Mapping
from typing import Any

from polytask.report.page import Cell, Section, Table

SHOWN_LABELS = 8
TEXT = (
    "Each cell is the gain in a task's main metric when only that label is known, on the held-out rows that have both. "
    "The labels that are worth most over all tasks come first: measure those first."
)


def worth_section(worth: Mapping[str, Any]) -> Section:
    """Takes the entry `known` of metrics.json."""
    totals: dict[str, float] = {}
    for label, own in (pair for by_label in worth.values() for pair in by_label.items()):
        totals[label] = totals.get(label, 0) + own["gain"]
    labels = sorted(totals, key=lambda label: -totals[label])

    def cell(own: Mapping[str, Any] | None) -> Cell:
        if not own:
            return Cell("")
        return Cell(f"{own['gain']:+.3f}", shade=min(max(2 * own["gain"], 0), 1), detail=f"{own['rows']:,} rows")

    tables = [
        Table(["task", *shown], [[task, *(cell(own.get(label)) for label in shown)] for task, own in worth.items()])
        for shown in (labels[start : start + SHOWN_LABELS] for start in range(0, len(labels), SHOWN_LABELS))
    ]
    return Section("What each known label is worth", TEXT, tables)
