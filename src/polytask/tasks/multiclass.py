"""Predicts one of several classes that have no order."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from polytask.core.calibration_metrics import calibration_error, calibration_slope, logistic_slope
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.metric import Scored, mean_error
from polytask.tasks.base import KINDS
from polytask.tasks.class_metrics import CLASS_METRICS, chance_of_label, is_right, torchmetrics
from polytask.tasks.classification import Classification, away_from_certainty
from polytask.tasks.labels import LabelSummary

FEW_CLASSES = 10  # whole numbers that count up from 0 or 1 this far are taken for classes


def _likeliest_class(rows: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Returns the chance of the likeliest class, and whether that was the label."""
    return rows.predicted.max(1), is_right(rows)


def _calibration_error(rows: Scored) -> Any:
    return torchmetrics.multiclass_calibration_error(*rows.tensors(), rows.predicted.shape[1])


def _squared_error(rows: Scored) -> np.ndarray:
    """Sums the squared errors of the probabilities, against 1 for the label and 0 for the other classes."""
    sum_of_squares = np.einsum("nc,nc->n", rows.predicted, rows.predicted)
    return np.asarray(sum_of_squares - 2 * chance_of_label(rows) + 1).clip(0)


@KINDS.register("multiclass")
class Multiclass(Classification):
    """Trains a logit per class by cross-entropy."""

    metrics: ClassVar = {
        **CLASS_METRICS,
        "ece": calibration_error(_likeliest_class, _calibration_error),
        "brier": mean_error(_squared_error, highest=2),
        "calibration_slope": calibration_slope(logistic_slope, _likeliest_class),
    }
    example: ClassVar[Sequence[Any]] = ("low", "mid", "top")
    precedence: ClassVar = -1

    @classmethod
    def recognises(cls, labels: LabelSummary) -> bool:
        if labels.positive is not None:
            return False
        if labels.numbers is None:
            return len(labels.classes.names) > 2
        numbers = labels.numbers
        return 2 < len(numbers) <= FEW_CLASSES and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())

    @classmethod
    def fields_for(cls, labels: LabelSummary) -> dict[str, Any]:
        classes = labels.classes
        if labels.positive is not None:
            raise PolytaskError(f"{labels.name!r} is a multiclass task: remove `positive`.")
        if rare := [repr(name) for name, size in zip(classes.names, classes.sizes, strict=True) if size < 3]:
            warn(
                f"Task {labels.name!r} has classes with under 3 rows: {listing(rare, 5)}. If they are typos, mend them."
            )
        return super().fields_for(labels)

    def describe(self) -> str:
        return f"classes {listing(self.classes, 10)}"

    @property
    def width(self) -> int:
        return len(self.classes)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -outputs.log_softmax(1).gather(1, labels.long().unsqueeze(1)).squeeze(1)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(0)

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        log_counts = self.log_counts(labels, weights)
        return log_counts - log_counts.mean()

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def outputs_for_logits(self, logits: Tensor) -> Tensor:
        return logits

    def label_matrix(self, labels: np.ndarray) -> np.ndarray:
        return 1.0 * (labels[:, None] == np.arange(self.width))

    def lightgbm_objective(self) -> dict[str, Any]:
        return {"objective": "multiclass", "num_class": self.width}

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        return means.log()

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        return away_from_certainty(means, floor)

    @property
    def main_columns(self) -> list[str]:
        return [f".{name}" for name in self.classes]

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        return {"": self.class_values(predictions.argmax(1))} | super().columns(predictions, threshold)

    def label_column(self, labels: np.ndarray) -> Any:
        return self.class_values(labels)

    def calibration_pairs(self, column: Callable[[str], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chance of the likeliest class, and whether that was the label."""
        return np.max([column(suffix) for suffix in self.main_columns], 0), column("") == column(".label")
