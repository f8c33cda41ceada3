"""Scoring a run's model on held-out rows: predictions/*.parquet, and what metrics.json holds."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import track

from polytask.core.files import atomic
from polytask.data.dataset import Split
from polytask.metrics.sanity import warn_of_poor_predictions
from polytask.metrics.scores import Scores, score, weight_columns
from polytask.predictor import Predictor
from polytask.predictor.analysis import permutation_importance
from polytask.predictor.columns import label_columns, prediction_columns
from polytask.predictor.outputs import parameter_count
from polytask.predictor.predictor import METRICS_FORMAT, predictions_for
from polytask.run.training import Trained


def score_split(model: Predictor, split: Split, name: str, folder: Path, warn_if_poor: bool) -> Scores:
    """Also writes the predictions, beside the labels, to `folder`/predictions/`name`.parquet."""
    schema = model.schema
    predictions = predictions_for(model, split.rows.inputs)
    columns = {"_row": split.ids}
    for table in (prediction_columns(schema, predictions, model.thresholds), label_columns(schema, split.values)):
        columns |= {column: table[column] for column in table.column_names}
    columns |= weight_columns(schema, split)
    with atomic(folder / "predictions" / f"{name}.parquet") as scratch, scratch.open("wb") as file:
        pq.write_table(pa.table(columns), file)
    scores = score(schema, predictions, split, model.thresholds)
    if warn_if_poor:
        warn_of_poor_predictions(schema, predictions, split, name)
    return scores


def run_metrics(model: Predictor, scores: Mapping[str, Scores], trained: Trained) -> dict[str, Any]:
    """The content of metrics.json. `scores` is by split."""
    seconds = sum(stage.seconds for stage in trained.stages.values())
    rows = sum(stage.rows for stage in trained.stages.values())
    metrics = {
        "format": METRICS_FORMAT,
        **{split: each.tasks for split, each in scores.items()},
        "summary": {split: each.summary for split, each in scores.items()},
        "train": {
            "epochs": sum(stage.epochs for stage in trained.stages.values()),
            "seconds": round(seconds, 3),
            "rows_per_second": round(rows / max(seconds, 1e-9)),
            "parameters": parameter_count(model.module),
            "best_epochs": {name: stage.best_epochs for name, stage in trained.stages.items()},
        },
        **trained.report,
    }
    if model.thresholds:
        metrics["thresholds"] = model.thresholds
    return metrics


def column_importance(model: Predictor, split: Split, seed: int, console: Console) -> Any:
    with_progress_bar = partial(track, description="importance", console=console, transient=True)
    return permutation_importance(model, split, seed, with_progress_bar)
