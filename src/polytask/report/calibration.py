"""Draws the report's calibration plots."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from polytask.core.bounds import SIDES
from polytask.core.metric import nearest_labels
from polytask.metrics.scores import WEIGHT_COLUMN, outcomes
from polytask.metrics.table import SPLIT_TITLES
from polytask.report.page import Section
from polytask.report.pictures import COLOURS, Line, Picture, curves
from polytask.schema import Schema

TEXT = "The {} rows are binned by prediction. On the diagonal, predictions come true as often as they say."
TASKS_PER_PANEL = 4  # where there are more tasks than colours
SHOWN_TASKS = 120


def calibration_section(schema: Schema, predictions: Path) -> Section:
    classes, values = calibration_lines(schema, predictions)
    pictures = [
        *_panels(classes, "predicted probability", "How often it came true."),
        *_panels(values, "prediction", "The mean label. Both are in standard deviations."),
    ]
    is_cut = max(len(classes), len(values)) > SHOWN_TASKS
    note = f" Of the tasks with classes, and of those with numbers, the first {SHOWN_TASKS} are shown."
    return Section("Calibration", TEXT.format(SPLIT_TITLES[predictions.stem]) + note * is_cut, pictures=pictures)


def _panels(lines: Sequence[Line], x: str, caption: str) -> list[Picture]:
    """Draws few enough tasks to a panel for each to have a colour and a name. Those of a like range share one."""
    if len(lines) <= len(COLOURS):
        return [curves(lines, x, caption, diagonal=True)] if lines else []
    by_range = sorted(lines[:SHOWN_TASKS], key=lambda line: -max(*line.x, *line.y))
    panels = np.array_split(np.arange(len(by_range)), math.ceil(len(by_range) / TASKS_PER_PANEL))
    return [curves([by_range[at] for at in panel], x, caption, diagonal=True) for panel in panels]


def calibration_lines(schema: Schema, predictions: Path) -> tuple[list[Line], list[Line]]:
    """Returns the lines of the tasks with classes, and those of the tasks with numbers."""
    frame = pd.read_parquet(predictions)
    classes: list[Line] = []
    values: list[Line] = []
    for outcome in outcomes(schema):
        name, target = outcome.name, outcome.target
        if target.name in schema.scales:  # its tasks may be in different units
            continue
        rows = frame[frame[f"{name}.label"].notna()]
        if (weight := name + WEIGHT_COLUMN) in rows:
            rows = rows[rows[weight] > 0]
        columns = {column.removeprefix(name): rows[column].to_numpy() for column in rows if column.startswith(name)}
        said_and_true = target.calibration_pairs(columns.__getitem__)
        if said_and_true and len(rows) >= 20:
            pairs = np.column_stack(said_and_true).astype(float)
            if ".bound" in columns:
                pairs[:, 1] = nearest_labels(
                    pairs[:, 0], pairs[:, 1], np.array([SIDES.get(sign, 0) for sign in columns[".bound"]])
                )
            if not target.classes:
                pairs = (pairs - pairs[:, 1].mean()) / (pairs[:, 1].std() or 1)
            weights = rows[weight].to_numpy() if weight in rows else None
            title = name if weights is None else f"{name} (weighted)"
            (classes if target.classes else values).append(Line(title, *_binned_means(pairs, weights).T))
    return classes, values


def _binned_means(pairs: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Averages the rows' (prediction, label) in up to 20 bins of equally many rows, by prediction."""
    bins = np.array_split(np.argsort(pairs[:, 0], kind="stable"), min(max(len(pairs) // 50, 2), 20))
    return np.array([np.average(pairs[rows], 0, None if weights is None else weights[rows]) for rows in bins])
