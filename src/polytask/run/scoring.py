"""Scores a run's model on held-out rows, for predictions/*.parquet and metrics.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from polytask.core.files import atomic
from polytask.metrics.rank_score import RANK_SCORE, judged_by_tasks, trade_offs
from polytask.metrics.sanity import warn_of_poor_predictions
from polytask.metrics.scores import Scores, score, weight_columns
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.predictor import Predictor
from polytask.predictor.columns import label_columns, prediction_columns, qualifier_columns
from polytask.rows.dataset import Predicted
from polytask.store.files import stamped
from polytask.tables.cells import as_ids


def score_model(
    model: Predictor, held_out: Mapping[str, Predicted], folder: Path
) -> tuple[dict[str, Scores], dict[str, Any]]:
    """Returns the scores by split, and metrics.json less what it says of the training."""
    labelled = [name for name in ("test", "cv", "val") if name in held_out and held_out[name].split.rows.observed.any()]
    scores = {name: _score_split(model, rows, name, folder, name in labelled[:1]) for name, rows in held_out.items()}
    intervals = {
        name: intervals_and_counts(model.schema, rows, scores[name], rows.thresholds or model.thresholds)
        for name, rows in held_out.items()
    }
    metrics = split_metrics(scores, intervals) | ({"thresholds": model.thresholds} if model.thresholds else {})
    if model.combine:
        metrics[RANK_SCORE] = _rank_score_metrics(model, held_out)
    if (cv := held_out.get("cv")) and cv.folds is not None:
        numbers = range(1, cv.folds.max(initial=0) + 1)
        metrics["folds"] = [_fold_metrics(model, cv.take(np.flatnonzero(cv.folds == number))) for number in numbers]
    return scores, metrics


def _rank_score_metrics(model: Predictor, held_out: Mapping[str, Predicted]) -> dict[str, Any]:
    """Judges the ranking score, and varies its powers on rows that a choice may be made on."""
    choosing = "cv" if "cv" in held_out else "val"
    return {
        "powers": model.combine,
        **{name: judged_by_tasks(model.schema, rows, model.combine) for name, rows in held_out.items()},
        "trade_offs": {"split": choosing, **trade_offs(model.schema, held_out[choosing], model.combine)},
    }


def _fold_metrics(model: Predictor, fold: Predicted) -> dict[str, Any]:
    scores = score(model.schema, fold.predictions, fold.split, fold.thresholds or model.thresholds)
    return {"tasks": scores.tasks, "summary": scores.summary}


def _score_split(model: Predictor, held_out: Predicted, name: str, folder: Path, warn_if_poor: bool) -> Scores:
    """Scores a split, and writes its predictions beside the labels to predictions/<name>.parquet."""
    schema, split, predictions = model.schema, held_out.split, held_out.predictions
    thresholds = held_out.thresholds or model.thresholds
    columns = {"_row": split.ids} | ({} if held_out.folds is None else {"_fold": held_out.folds})
    if model.transform.gauc_column and split.users is not None:
        users = as_ids(split.user_names).take(pa.array(split.users, mask=split.users < 0))
        columns.setdefault(model.transform.gauc_column, users)
    for table in (
        prediction_columns(schema, predictions, thresholds, model.combine),
        label_columns(schema, split.values),
    ):
        columns |= {column: table[column] for column in table.column_names}
    columns |= weight_columns(schema, split) | qualifier_columns(schema, held_out)
    write_predictions(folder, name, columns)
    scores = score(schema, predictions, split, thresholds)
    if warn_if_poor:
        warn_of_poor_predictions(schema, predictions, split, name)
    return scores


def write_predictions(folder: Path, split: str, columns: Mapping[str, Any]) -> None:
    with atomic(folder / "predictions" / f"{split}.parquet") as scratch, scratch.open("wb") as file:
        pq.write_table(pa.table(columns), file)


def split_metrics(scores: Mapping[str, Scores], intervals: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Lays out each split's scores and its `intervals_and_counts` as metrics.json has them."""
    metrics: dict[str, Any] = {
        **stamped("metrics.json", {}),
        **{split: scored.tasks for split, scored in scores.items()},
        "summary": {split: scored.summary for split, scored in scores.items()},
        "selection_score": {split: scored.selection_score for split, scored in scores.items()},
    }
    for split, of_split in intervals.items():
        for key, found in of_split.items():
            metrics.setdefault(key, {})[split] = found
    return metrics
