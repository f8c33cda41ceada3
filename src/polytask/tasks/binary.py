"""Predicts one of two classes, of which one is the positive."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from polytask.core import weighted_metrics as weighted
from polytask.core.calibration_metrics import calibration_error, calibration_slope, logistic_slope
from polytask.core.errors import PolytaskError, listing
from polytask.core.metric import Metric, Scored, mean_error
from polytask.core.text import truth
from polytask.tasks.base import KINDS
from polytask.tasks.class_metrics import CLASS_METRICS, torchmetrics
from polytask.tasks.classification import Classification, away_from_certainty, class_index
from polytask.tasks.labels import LabelSummary


def _chances_and_labels(rows: Scored) -> tuple[np.ndarray, np.ndarray]:
    return rows.predicted, rows.labels


def _calibration_error(rows: Scored) -> Any:
    chances, labels = rows.tensors()
    return torchmetrics.binary_calibration_error(chances.clamp(max=1 - 1e-12), labels)


def _group_auc(rows: Scored) -> float | None:
    if rows.users is None:
        return None
    return weighted.group_auc(rows.predicted, rows.labels == 1, rows.weights, rows.users)


@KINDS.register("binary")
class Binary(Classification):
    """Trains one logit by cross-entropy. `classes` are the negative and the positive."""

    metrics: ClassVar = {
        **CLASS_METRICS,
        "ece": calibration_error(_chances_and_labels, _calibration_error),
        "gauc": Metric(_group_auc, bounds=(0, 1), rests_on_events=True),
        "brier": mean_error(lambda rows: (rows.predicted - rows.labels) ** 2, highest=1),
        "calibration_slope": calibration_slope(logistic_slope, _chances_and_labels),
    }
    example: ClassVar = ("no", "yes")
    precedence: ClassVar = -3
    class_count: ClassVar = 2
    is_event: ClassVar = True

    @classmethod
    def recognises(cls, labels: LabelSummary) -> bool:
        """Takes any column, since it is asked last: what is left has two values, or names its `positive`."""
        return True

    @classmethod
    def fields_for(cls, labels: LabelSummary) -> dict[str, Any]:
        names = labels.classes.names
        if len(names) > 2:
            raise PolytaskError(
                f"The binary task {labels.name!r} has {len(names)} values: {listing(names, 6)}. "
                f"Mend them, or use SQL as the label, such as: {labels.label} = '{names[-1]}'."
            )
        positive = _positive_index(labels)
        return super().fields_for(labels) | {"classes": (names[1 - positive], names[positive])}

    def describe(self) -> str:
        return f"positive class {self.classes[1]!r}" + (f", given {self.given}" if self.given else "")

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs.squeeze(1), labels, reduction="none")

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return self.log_counts(labels, weights).diff()

    def logits(self, outputs: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(outputs), outputs], outputs.ndim - 2)

    def outputs_for_logits(self, logits: Tensor) -> Tensor:
        return logits[1:] - logits[:1]

    def lightgbm_objective(self) -> dict[str, Any]:
        return {"objective": "binary"}

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        return means.logit()

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        return away_from_certainty(means, floor)

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        chances = predictions[:, 0]
        if threshold is None:
            return {"": chances}
        return {"": chances, ".decision": self.class_values(1.0 * (chances >= threshold))}


def _positive_index(labels: LabelSummary) -> int:
    """Picks the positive class: the one named, or else yes, the larger number or the rarer text."""
    names, sizes = labels.classes.names, labels.classes.sizes
    if labels.positive is not None:
        return class_index(names, labels.positive, f"`positive` of task {labels.name!r}")
    if {truth(name) for name in names} == {False, True}:
        return int(truth(names[1]) is True)
    if all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in names):
        return 1
    return int(sizes[1] <= sizes[0])
