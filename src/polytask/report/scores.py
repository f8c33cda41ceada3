"""The report's opening sentences and its tables of scores."""

from collections.abc import Iterator, Mapping
from typing import Any

from polytask.core.errors import count, listing
from polytask.metrics.table import SPLIT_TITLES, ScoreRow, ScoreTable, shown_splits, unseen_ids_note
from polytask.metrics.values import all_metrics, has_weights, main_value, shown
from polytask.report.page import Cell, Section, Table

NAMED_TASKS = 4  # in the opening sentence
INTERVALS = "Under each metric is its 95% interval, from resampling {}."
RESAMPLED = {"groups": "whole groups", "blocks": "blocks of time"}
EVENTS = " Events are the rows of the rarest class."
ADVICE = " One run cannot tell whether sharing helps: polytask compare sets it beside separate models."


def opening(model: str, metrics: Mapping[str, Any], transform: Mapping[str, Any]) -> str:
    """`transform` is that entry of model.json."""
    split = shown_splits(metrics)[0]
    table = ScoreTable.of_split(metrics, split)
    scored = [row for row in table.tasks if main_value(row.values) is not None]
    if not scored:
        return f"{model} is trained, but no held-out rows can score it."
    where = f"On {SPLIT_TITLES[split]} rows ({_how_split(transform)})"
    if len(scored) <= NAMED_TASKS:
        each = (f"{_weighted(row)}{row.main_metric.upper()} {_main_value(row, f' on {row.name}')}" for row in scored)
        return f"{where}, {model} reaches {listing(each)}."
    main = " or ".join(sorted({row.main_metric.upper() for row in scored}))
    mean = _main_value(table.score, f" on {len(scored)} tasks")
    answer = f"{where}, {model} has a mean {_weighted(table.score)}{main} of {mean}"
    if len(table.pooled) == 1 and main_value(table.pooled[0].values) is not None:
        answer += f", and {_main_value(table.pooled[0], ' over all rows together')}"
    if flagged := [row for row in scored if row.too_few]:
        lacking = " or ".join(dict.fromkeys(name for row in flagged for name in row.too_few))
        answer += f". {count(len(flagged), 'task')} {'rests' if len(flagged) == 1 else 'rest'} on too few {lacking}"
    return answer + "."


def _how_split(transform: Mapping[str, Any]) -> str:
    column = transform.get("split_column")
    return f"split by {transform['split_by']}: {column}" if column else "not split by group or time"


def _weighted(row: ScoreRow) -> str:
    return "weighted " if has_weights(row.values) else ""


def _main_value(row: ScoreRow, subject: str) -> str:
    """Such as `0.647 on relapse (95% interval 0.212 to 0.926; only 3 events)`. It is weighted if the row is."""
    *_, row = row.versions()
    notes = [f"95% interval {ends}"] if (ends := row.shown_interval(row.main_metric)) else []
    for name in ("rows", "events", "groups", "blocks"):
        is_scarce = name in row.too_few and row.main_metric != "score"  # the score's flag is that of its tasks
        if name in row.counts and (is_scarce or name != "rows"):
            notes.append("only " * is_scarce + count(row.counts[name], name.removesuffix("s")))
    return f"{row.values[row.main_metric]:.3f}{subject}" + (f" ({'; '.join(notes)})" if notes else "")


def score_sections(metrics: Mapping[str, Any]) -> Iterator[Section]:
    for position, split in enumerate(shown_splits(metrics)):
        table = ScoreTable.of_split(metrics, split)
        units = next((RESAMPLED[name] for name in table.count_names if name in RESAMPLED), "rows")
        text = INTERVALS.format(units) + EVENTS * ("events" in table.count_names) + ADVICE * (not position)
        notes = [table.caution, unseen_ids_note(metrics) if split == "test" else ""]
        title = f"Scores ({SPLIT_TITLES[split]} rows)"
        yield Section(title, text, [_table(table)], items=list(filter(None, notes)))


def _table(table: ScoreTable) -> Table:
    """The counts and the main metrics come first: a wide table scrolls."""
    summed_up = [*table.pooled, *[table.score] * (len(table.tasks) > 1)]
    rows = [version for row in (*summed_up, *table.tasks) for version in row.versions()]
    wanted = dict.fromkeys([*(row.main_metric for row in rows), *all_metrics()])
    metrics = [name for name in wanted if any(row.values.get(name) is not None for row in rows)]
    counts = table.count_names
    cells: list[list[str | Cell]] = [
        [row.name, *(_count_cell(row, name) for name in counts), *(_metric_cell(row, name) for name in metrics)]
        for row in rows
    ]
    return Table(["task", *counts, *(name.replace("calibration_", "calibration_\n") for name in metrics)], cells)


def _count_cell(row: ScoreRow, name: str) -> Cell:
    if name in row.too_few:
        return Cell(row.shown_count(name), "hurts strong", detail="too few")
    return Cell(row.shown_count(name))


def _metric_cell(row: ScoreRow, name: str) -> Cell:
    if name not in row.values:
        return Cell("")
    return Cell(shown(row.values[name]), "unclear" if row.too_few else "", detail=row.shown_interval(name))
