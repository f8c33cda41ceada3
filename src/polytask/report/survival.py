"""Draws predicted risks against the observed ones, for rows of low, middle and high risk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from polytask.core.survival_metrics import incidence
from polytask.metrics.scores import WEIGHT_COLUMN
from polytask.metrics.table import SPLIT_TITLES
from polytask.report.page import Section
from polytask.report.pictures import Line, Picture, paired_curves
from polytask.schema import Schema
from polytask.tasks.survival import Survival, by_column

THIRDS = ("lowest third", "middle third", "highest third")
FEWEST_ROWS = 30
MOST_STEPS = 200
SHOWN = 24
TEXT = (
    "The {} rows are parted into thirds by their risk score. Steps are the share with the event by each time, by "
    "Kaplan-Meier or, among competing causes, Aalen-Johansen. Dashes are the mean prediction."
)


def survival_section(schema: Schema, predictions: Path) -> Section:
    tasks = [target for target in schema.targets if isinstance(target, Survival)][:SHOWN]
    frame = pd.read_parquet(predictions) if tasks else None
    pictures = [picture for task in tasks for picture in _pictures(task, frame)]
    return Section("Risk over time", TEXT.format(SPLIT_TITLES[predictions.stem]), pictures=pictures)


def _pictures(task: Survival, frame: pd.DataFrame) -> Iterator[Picture]:
    frame = frame.assign(_weight=frame.get(task.name + WEIGHT_COLUMN, 1.0))
    frame = frame[frame[f"{task.name}.label"].notna() & (frame["_weight"] > 0)]
    for cause, prefix in enumerate(task.cause_prefixes if len(frame) >= FEWEST_ROWS else (), 1):
        name, observed, predicted = task.name + prefix, [], []
        for title, places in zip(THIRDS, np.array_split(frame[name].to_numpy().argsort(kind="stable"), 3), strict=True):
            rows = frame.iloc[places]
            times, causes, weights = (
                rows[key].to_numpy() for key in (f"{task.name}.label", f"{task.name}.event", "_weight")
            )
            steps = incidence(times, causes, weights, causes == cause)
            steps = np.column_stack([(0, 0), steps[:, steps[0] <= task.ends[-1]]])
            observed.append(
                Line(title, *steps[:, np.unique(np.linspace(0, steps.shape[1] - 1, MOST_STEPS).astype(int))])
            )
            means = [np.average(rows[name + by_column(end)], weights=weights) for end in task.ends]
            predicted.append(Line(title, [0, *task.ends], [0, *means]))
        yield paired_curves(observed, predicted, "time", name)
