"""Shows a model in a notebook."""

from collections.abc import Mapping
from typing import Any

from polytask.core.errors import count
from polytask.core.notebook import html_table
from polytask.metrics.table import SPLIT_TITLES, ScoreTable, shown_splits, with_weighted_rows
from polytask.metrics.values import shown
from polytask.schema import Schema


def model_html(schema: Schema, columns: int, metrics: Mapping[str, Any]) -> str:
    """Tabulates each task's main metric with its interval or, for a model that was never scored, its kind."""
    title = f"A model of {count(len(schema.tasks), 'task')} from {count(columns, 'column')}."
    if "summary" not in metrics:
        return html_table(title, ("task", "kind"), [(task.name, task.kind) for task in schema.tasks])
    split = shown_splits(metrics)[0]
    table = ScoreTable.of_split(metrics, split)
    rows = []
    for row in with_weighted_rows([*table.pooled, *table.tasks]):
        metric = row.main_metric
        counts = (row.shown_count(name) + " (too few)" * row.lacks(name) for name in table.count_names)
        rows.append((row.name, metric, shown(row.values.get(metric)), row.shown_interval(metric), *counts))
    header = ("task", "metric", SPLIT_TITLES[split], "95% interval", *table.count_names)
    return html_table(title, header, rows)
