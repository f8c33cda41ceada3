"""What training leaves, for the rest of a run to save and score."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.batch import Inputs
from polytask.predictor import Predictor
from polytask.rows.dataset import Predicted, Split
from polytask.run.explaining import column_metrics, with_background
from polytask.tables.dataset import TableDataset
from polytask.trained.model import predictions_for
from polytask.trained.outputs import parameter_count
from polytask.training.stage import StageResult


@dataclass(frozen=True)
class Trained:
    """The result of one training, or of a run's folds."""

    model: Predictor
    data: TableDataset  # as the model encodes it
    held_out: dict[str, Predicted]  # `val` and, with folds, `cv`, each from models that did not train on those rows
    metrics: dict[str, Any]  # what metrics.json says of the training


@dataclass(frozen=True)
class Fits:
    """What a strategy returned."""

    validated: Predictor  # has not trained on the validation rows
    final: Predictor  # the same, or another one after a refit
    data: TableDataset  # as `final` encodes it
    report: dict[str, Any]  # what the strategy adds to metrics.json
    stages: dict[str, StageResult]

    def trained(self, data: TableDataset, settings: Settings, console: Console) -> Trained:
        """`data` is as `validated` encodes it."""
        metrics = self._metrics()
        if settings.importance:
            metrics |= column_metrics(with_background(self.validated, data.train), data.val, settings.seed, console)
        return Trained(self.final, self.data, {"val": self.predicted_on(data.val)}, metrics)

    def _metrics(self) -> dict[str, Any]:
        seconds = sum(stage.seconds for stage in self.stages.values())
        rows = sum(stage.rows for stage in self.stages.values())
        train = {
            "epochs": sum(stage.epochs for stage in self.stages.values()),
            "seconds": round(seconds, 3),
            "rows_per_second": round(rows / max(seconds, 1e-9)),
            "parameters": parameter_count(self.final.module),
            "best_epochs": {name: stage.best_epochs for name, stage in self.stages.items()},
        }
        return {"train": train, **self.report}

    def predicted_on(self, val: Split) -> Predicted:
        """The validation rows as `final` encodes them, with the predictions of the model that has not seen them."""
        predictions = predictions_for(self.validated, val.rows.inputs)
        if self.final is not self.validated:
            val = replace(val, rows=replace(val.rows, inputs=_inputs_after_refit(val, self.data)))
        return Predicted(val, predictions)


def _inputs_after_refit(val: Split, refitted: TableDataset) -> Inputs:
    """The validation rows' inputs among the new training rows. Streamed rows cannot be found again, and are blank.

    An id is a position in a file. Of the labelled rows that share one, the validation file's comes last.
    """
    train = refitted.train
    labelled = np.flatnonzero(train.rows.observed.any(1).numpy())
    by_id = labelled[np.argsort(train.ids[labelled], kind="stable")]
    found = by_id[np.searchsorted(train.ids[by_id], val.ids, side="right") - 1]
    inputs = refitted.schema.blank_inputs(len(val)) if refitted.shards else train.rows.inputs.take(torch.tensor(found))
    return inputs.replace(group=val.rows.inputs.group)
