"""Makes the report's sections on the columns: their effects, permutation importance and contributions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from polytask.metrics.values import shown
from polytask.predictor.explaining.effects import Effect
from polytask.report.page import Cell, Section, Sketch, Table
from polytask.report.pictures import Bars, bar_charts

SHOWN_CHARTS = 24  # with more tasks, a table has them all
SHOWN_COLUMNS = 10  # in a chart
RANKS = ("first", "second", "third")  # the columns that the table lists
IMPORTANCE = (
    "How far each task's main metric, such as AUC or R2, falls when one column is shuffled, on rows that the model did not train on. "
    "An error bar is one standard deviation over the shuffles."
)
CONTRIBUTIONS = (
    "How far a column moves a prediction on average, up or down: in log-odds for a class, and in the label's units "
    "for a number. polytask explain gives each row's contributions."
)
EFFECTS = (
    "The columns that move each task's predictions most when they are shuffled, and the mean prediction when all rows "
    "are given one value. A curve spans the middle 90% of the rows, and a task's pictures share a scale. "
    "They show what the model does, and not what causes what."
)
IN_DEVIATIONS = " Where the values of the task column differ in size, predictions are in each one's deviations."

ByColumn = Mapping[str, Mapping[str, float]]  # a number for each task, or output, and column


def effects_section(effects: Mapping[str, Sequence[Effect]], in_deviations: bool) -> Section:
    rows: list[list[str | Cell]] = []
    for name, own in effects.items():
        means = [mean for effect in own for mean in effect.means] or [0]
        cells = [_effect_cell(effect, name, min(means), max(means)) for effect in own]
        rows += [[name, *cells]] * (len(cells) > 1 or any(cell.sketch for cell in cells))  # a lone text says nothing
    tables = [Table(["task", *RANKS][: max(map(len, rows))], rows, shown_rows=6)] if rows else []
    return Section("What the predictions rest on", EFFECTS + IN_DEVIATIONS * in_deviations, tables)


def _effect_cell(effect: Effect, target: str, low: float, high: float) -> Cell:
    cell = Cell(effect.column, "effect", detail=f"on {target}{effect.output}" * bool(effect.output))
    if len(effect.means) < 2:
        return cell
    y = [(mean - low) / (high - low or 1) for mean in effect.means]
    values = [f"{mean:,.0f}" if 1000 <= abs(mean) < 1e6 else f"{mean:.3g}" for mean in effect.means]
    if not (places := effect.places):
        return replace(cell, sketch=Sketch((), y, values, names=effect.names))
    x = [(place - places[0]) / (places[-1] - places[0] or 1) for place in places]
    return replace(cell, sketch=Sketch(x, y, values, ends=effect.names))


def column_sections(metrics: Mapping[str, Any]) -> Iterator[Section]:
    if importance := metrics.get("importance"):
        deviations = metrics.get("importance_std", {})
        yield _section("Permutation importance", IMPORTANCE, "task", "fall in the main metric", importance, deviations)
    if contributions := metrics.get("contributions"):
        yield _section("Contributions", CONTRIBUTIONS, "output", "mean absolute contribution", contributions, {})


def _section(title: str, text: str, noun: str, measure: str, values: ByColumn, deviations: ByColumn) -> Section:
    charts = [_largest(name, own, deviations.get(name)) for name, own in values.items()]
    if (columns := max(map(len, values.values()))) > SHOWN_COLUMNS:
        text += f" A chart has the top {SHOWN_COLUMNS} of {columns:,} columns; metrics.json has them all."
    tables = []
    if len(charts) > SHOWN_CHARTS:
        text += f" The first {SHOWN_CHARTS} {noun}s have a chart."
        tables.append(_top_columns(noun, measure, charts))
    return Section(title, text, tables, bar_charts(charts[:SHOWN_CHARTS], measure))


def _largest(name: str, values: Mapping[str, float], deviations: Mapping[str, float] | None) -> Bars:
    columns = sorted(values, key=values.__getitem__, reverse=True)[:SHOWN_COLUMNS]
    errors = [deviations[column] for column in columns] if deviations else None
    return Bars(name, columns, [values[column] for column in columns], errors)


def _top_columns(noun: str, measure: str, charts: Sequence[Bars]) -> Table:
    rows = []
    for chart in charts:
        cells = [f"{column}: {shown(value)}" for column, value in zip(chart.names, chart.lengths, strict=True)]
        rows.append([chart.title, *cells[: len(RANKS)]])
    return Table([noun, *RANKS][: len(rows[0])], rows, f"The columns with the largest {measure}.")
