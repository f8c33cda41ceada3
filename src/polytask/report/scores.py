"""Makes the report's opening sentences, its first picture and its tables of scores."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polytask.core.errors import count, listing
from polytask.metrics.counts import ENOUGH
from polytask.metrics.table import (
    SPLIT_TITLES,
    ScoreRow,
    ScoreTable,
    folds_note,
    shown_splits,
    unseen_ids_note,
    with_weighted_rows,
)
from polytask.metrics.values import SCORE, has_weights, is_figure, main_value, metric_title, shown
from polytask.report.page import Cell, Section, Table
from polytask.report.pictures import NAMED_TICKS, estimates

NAMED_TASKS = 4  # in the opening sentence
METRICS_IN_TABLE = 5  # more would not fit the page
INTERVALS = "Under each metric is its 95% interval, from resampling {}."
RESAMPLED = {"groups": "whole groups", "blocks": "blocks of time"}
STREAMED = " Dense tasks and your own metrics have none, and a dense task's rows are its tokens or pixels."
EVENTS = " Events are the rows of the rarest class, or those that are not censored."
ADVICE = " One run cannot tell whether sharing helps: polytask compare sets it beside separate models."


def opening(model: str, metrics: Mapping[str, Any], transform: Mapping[str, Any]) -> str:
    """Sums up the run in a sentence. `transform` is that entry of model.json, which loaders lack."""
    split = shown_splits(metrics)[0]
    table = ScoreTable.of_split(metrics, split)
    scored = [row for row in table.tasks if main_value(row.values) is not None]
    if not scored:
        return f"{model} is trained, but no held-out rows can score it."
    where = f"On {SPLIT_TITLES[split]} rows ({_how_split(transform)})"
    if len(scored) <= NAMED_TASKS:
        phrases = (
            f"{_weighted(row)}{metric_title(row.main_metric)} {_main_value(row, f' on {row.name}')}" for row in scored
        )
        return f"{where}, {model} reaches {listing(phrases)}."
    main = " or ".join(sorted({metric_title(row.main_metric) for row in scored}))
    mean = _main_value(table.score, f" on {len(scored)} tasks")
    answer = f"{where}, {model} has a mean {_weighted(table.score)}{main} of {mean}"
    if len(table.pooled) == 1 and main_value(table.pooled[0].values) is not None:
        answer += f", and {_main_value(table.pooled[0], ' over all rows together')}"
    if flagged := [row for row in scored if row.too_few]:
        lacking = " or ".join(dict.fromkeys(name for row in flagged for name in row.too_few))
        answer += f". {count(len(flagged), 'task')} {'rests' if len(flagged) == 1 else 'rest'} on too few {lacking}"
    return answer + "."


def _how_split(transform: Mapping[str, Any]) -> str:
    if not transform:
        return "from your loader"
    column = transform.get("split_column")
    return f"split by {transform['split_by']}: {column}" if column else "not split by group or time"


def _weighted(row: ScoreRow) -> str:
    return "weighted " if has_weights(row.values) else ""


def _main_value(row: ScoreRow, subject: str) -> str:
    """Words a row's main metric, as in `0.647 on relapse (95% interval 0.212 to 0.926; only 3 events)`."""
    *_, row = row.versions()
    ends = row.intervals.get(row.main_metric)
    notes = ["95% interval {:.3f} to {:.3f}".format(*ends)] if ends else []
    for name in ENOUGH:
        if name in row.counts and (name != "rows" or row.lacks(name)):
            notes.append("only " * row.lacks(name) + count(row.counts[name], name.removesuffix("s")))
    return f"{row.values[row.main_metric]:.3f}{subject}" + (f" ({'; '.join(notes)})" if notes else "")


def leading_section(model: str, metrics: Mapping[str, Any]) -> Section:
    """Draws each task's main metric. A blend has beside it its best member that shares nothing, on the same rows."""
    apart = metrics.get("blend", {}).get("apart") or {}
    split = next((split for split in shown_splits(metrics) if split in apart), shown_splits(metrics)[0])
    table, others = ScoreTable.of_split(metrics, split), apart.get(split, {})
    rows = {row.name: [*row.versions()][-1] for row in table.tasks if main_value(row.values) is not None}
    if not rows:
        return Section("")
    values = [
        [ends[0], row.values[row.main_metric], ends[1], others.get(name)]
        for name, row in rows.items()
        for ends in [row.intervals.get(row.main_metric) or (None, None)]
    ]
    titles = list(dict.fromkeys(metric_title(row.main_metric) for row in rows.values()))
    names = [
        "*" * bool(row.too_few) + name + f" ({metric_title(row.main_metric)})" * (len(titles) > 1)
        for name, row in rows.items()
    ]
    legend = [model, *([f"{apart['member']}, the best model that shares nothing"] if others else [])]
    picture = estimates(names, np.array(values, float), " or ".join(titles), "", legend)
    text = "Each task's main metric, with its 95% interval." + ADVICE * ("blend" not in metrics and len(rows) > 1)
    caution = f" {'*' * (len(rows) <= NAMED_TICKS)}{table.caution}" * bool(table.caution)
    return Section(f"Scores ({SPLIT_TITLES[split]} rows)", text + caution, pictures=[picture])


def score_sections(metrics: Mapping[str, Any]) -> Iterator[Section]:
    for split in shown_splits(metrics):
        table = ScoreTable.of_split(metrics, split)
        units = next((RESAMPLED[name] for name in table.count_names if name in RESAMPLED), "rows")
        text = (
            INTERVALS.format(units)
            + STREAMED * any(SCORE in row.values for row in table.tasks)
            + EVENTS * ("events" in table.count_names)
        )
        notes = [
            table.caution,
            table.groups_note,
            table.bounds_note,
            unseen_ids_note(metrics) if split == "test" else folds_note(metrics) * (split == "cv"),
        ]
        title = f"All metrics ({SPLIT_TITLES[split]} rows)"
        yield Section(title, text, list(_tables(table)), items=list(filter(None, notes)), is_folded=True)


def _tables(table: ScoreTable) -> Iterator[Table]:
    """Makes a table of the counts and the main metrics, then further ones with only the tasks that have theirs."""
    rows = with_weighted_rows([*table.totals, *table.tasks])
    of_tasks = filter(is_figure, (name for row in rows for name in row.values))
    wanted = dict.fromkeys([*(row.main_metric for row in rows), *of_tasks])
    defined = [name for name in wanted if any(row.values.get(name) is not None for row in rows)]
    for start in range(0, max(len(defined), 1), METRICS_IN_TABLE):
        counts, metrics = [] if start else table.count_names, defined[start : start + METRICS_IN_TABLE]
        cells: list[list[str | Cell]] = [
            [row.name, *(_count_cell(row, name) for name in counts), *(_metric_cell(row, name) for name in metrics)]
            for row in rows
            if counts or row.values.keys() & metrics
        ]
        yield Table(["task", *counts, *metrics], cells)


def _count_cell(row: ScoreRow, name: str) -> Cell:
    if row.lacks(name):
        return Cell(row.shown_count(name), "hurts strong", detail="too few")
    return Cell(row.shown_count(name))


def _metric_cell(row: ScoreRow, name: str) -> Cell:
    if name not in row.values or (name == SCORE and name != row.main_metric):
        return Cell("")
    return Cell(shown(row.values[name]), "unclear" if row.too_few else "", detail=row.shown_interval(name))
