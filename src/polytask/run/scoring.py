"""Scoring a run's model on held-out rows: predictions/*.parquet, and what metrics.json holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from polytask.core.files import atomic
from polytask.data.dataset import Predicted
from polytask.metrics.sanity import warn_of_poor_predictions
from polytask.metrics.scores import Scores, score, weight_columns
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.predictor import Predictor
from polytask.predictor.columns import label_columns, prediction_columns
from polytask.predictor.predictor import METRICS_FORMAT


def score_split(model: Predictor, held_out: Predicted, name: str, folder: Path, warn_if_poor: bool) -> Scores:
    """Also writes the predictions, beside the labels, to `folder`/predictions/`name`.parquet."""
    schema, split, predictions = model.schema, held_out.split, held_out.predictions
    columns = {"_row": split.ids} | ({} if held_out.folds is None else {"_fold": held_out.folds})
    for table in (prediction_columns(schema, predictions, model.thresholds), label_columns(schema, split.values)):
        columns |= {column: table[column] for column in table.column_names}
    columns |= weight_columns(schema, split)
    with atomic(folder / "predictions" / f"{name}.parquet") as scratch, scratch.open("wb") as file:
        pq.write_table(pa.table(columns), file)
    scores = score(schema, predictions, split, model.thresholds)
    if warn_if_poor:
        warn_of_poor_predictions(schema, predictions, split, name)
    return scores


def held_out_metrics(
    model: Predictor, held_out: Mapping[str, Predicted], scores: Mapping[str, Scores]
) -> dict[str, Any]:
    """metrics.json, less what it says of the training. The arguments are by split."""
    metrics: dict[str, Any] = {
        "format": METRICS_FORMAT,
        **{split: each.tasks for split, each in scores.items()},
        "summary": {split: each.summary for split, each in scores.items()},
    }
    for split, rows in held_out.items():
        for key, found in intervals_and_counts(model.schema, rows, scores[split], model.thresholds).items():
            metrics.setdefault(key, {})[split] = found
    if model.thresholds:
        metrics["thresholds"] = model.thresholds
    return metrics
