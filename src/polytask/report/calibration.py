"""The report's calibration plots."""

from pathlib import Path

import numpy as np
import pandas as pd

from polytask.metrics.scores import WEIGHT_COLUMN, outcomes
from polytask.report.page import Section
from polytask.report.pictures import Line, curves
from polytask.schema import Schema

TEXT = "Rows are binned by prediction. On the diagonal, predictions come true as often as they say."


def calibration_section(schema: Schema, predictions: Path) -> Section:
    classes, values = calibration_lines(schema, predictions)
    pictures = []
    if classes:
        pictures.append(curves(classes, "predicted probability", "How often it came true.", diagonal=True))
    if values:
        pictures.append(curves(values, "prediction", "The mean label. Both are in standard deviations.", diagonal=True))
    return Section("Calibration", TEXT, pictures=pictures)


def calibration_lines(schema: Schema, predictions: Path) -> tuple[list[Line], list[Line]]:
    """Those of the tasks with classes, and those of the regression tasks."""
    frame = pd.read_parquet(predictions)
    classes: list[Line] = []
    values: list[Line] = []
    for outcome in outcomes(schema):
        name, target = outcome.name, outcome.target
        rows = frame[frame[f"{name}.label"].notna()]
        if (weight := name + WEIGHT_COLUMN) in rows:
            rows = rows[rows[weight] > 0]
        columns = {column.removeprefix(name): rows[column].to_numpy() for column in rows if column.startswith(name)}
        said_and_true = target.calibration_pairs(columns.__getitem__)
        if said_and_true and len(rows) >= 20:
            pairs = (np.column_stack(said_and_true).astype(float) - target.mean) / target.scale
            weights = rows[weight].to_numpy() if weight in rows else None
            title = name if weights is None else f"{name} (weighted)"
            (classes if target.classes else values).append(Line(title, *_binned_means(pairs, weights).T))
    return classes, values


def _binned_means(pairs: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """From each row's (prediction, label), their means in up to 20 bins of equally many rows, by prediction."""
    bins = np.array_split(np.argsort(pairs[:, 0], kind="stable"), min(max(len(pairs) // 50, 2), 20))
    return np.array([np.average(pairs[rows], 0, None if weights is None else weights[rows]) for rows in bins])
