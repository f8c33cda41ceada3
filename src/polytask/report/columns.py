"""Makes the report's sections on the columns: permutation importance and contributions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from polytask.metrics.values import shown
from polytask.report.page import Section, Table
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

ByColumn = Mapping[str, Mapping[str, float]]  # a number for each task, or output, and column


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
