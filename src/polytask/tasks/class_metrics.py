"""Defines the metrics of classes. AUC, PR AUC and F1 judge each class against the rest, and take the mean.

A binary task has one such class, the positive one.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from polytask.core import influence
from polytask.core import weighted_metrics as weighted
from polytask.core.metric import Metric, Scored, Torchmetrics, mean_error, mean_metric

EPSILON = 1e-15  # the least probability in the log loss

torchmetrics = Torchmetrics("classification")

Marks = Iterator[tuple[np.ndarray, np.ndarray]]  # for each class: what was predicted, and which rows have that label


def decisions(rows: Scored) -> np.ndarray:
    """Returns the class that is predicted for each row."""
    return 1 * (rows.predicted >= rows.threshold) if rows.predicted.ndim == 1 else rows.predicted.argmax(1)


def is_right(rows: Scored) -> np.ndarray:
    return np.asarray(decisions(rows) == rows.labels)


def chance_of_label(rows: Scored) -> np.ndarray:
    if rows.predicted.ndim == 1:
        return np.where(rows.labels == 1, rows.predicted, 1 - rows.predicted)
    return np.asarray(rows.predicted[np.arange(len(rows.labels)), rows.labels])


def _chances_by_class(rows: Scored) -> Marks:
    """Leaves out the classes that no row has."""
    if rows.predicted.ndim == 1:
        return iter([(rows.predicted, rows.labels == 1)])
    return ((rows.predicted[:, label], rows.labels == label) for label in np.unique(rows.labels))


def _decisions_by_class(rows: Scored) -> Marks:
    """Leaves out the classes that no row has and none is predicted to have."""
    decided = decisions(rows)
    classes = np.union1d(decided, rows.labels)
    classes = classes[classes == 1] if rows.predicted.ndim == 1 else classes
    return ((decided == label, rows.labels == label) for label in classes)


def _mean_over_classes(
    marks: Callable[[Scored], Marks],
    value: Callable[..., float],
    on_value: Callable[..., np.ndarray],
    unweighted: Callable[[Scored], Tensor],
    is_defined: Callable[[Scored], bool],
) -> Metric:
    def compute(rows: Scored) -> float | None:
        return float(np.mean([value(*pair, rows.weights) for pair in marks(rows)])) if is_defined(rows) else None

    def mean_influence(rows: Scored) -> np.ndarray:
        total, classes = np.zeros(len(rows.labels)), 0
        for pair in marks(rows):
            total, classes = total + on_value(*pair, rows.weights), classes + 1
        return total / classes

    return Metric(
        compute,
        unweighted=lambda rows: unweighted(rows) if is_defined(rows) else None,
        bounds=(0, 1),
        rests_on_events=True,
        influence=mean_influence,
    )


def _of_the_order(value: Callable[..., float], on_value: Callable[..., np.ndarray], in_torchmetrics: str) -> Metric:
    """Makes a metric of how well the probabilities order the rows, which needs rows of two classes."""

    def unweighted(rows: Scored) -> Tensor:
        metric = getattr(torchmetrics, in_torchmetrics)
        pairs = ((torch.tensor(chances), torch.tensor(own).long()) for chances, own in _chances_by_class(rows))
        return torch.stack([metric(*pair, validate_args=False) for pair in pairs]).mean()

    return _mean_over_classes(_chances_by_class, value, on_value, unweighted, lambda rows: rows.varied)


def _of_decisions(name: str, **options: str) -> Callable[[Scored], Tensor]:
    """Scores the decisions by torchmetrics' `binary_<name>`, or by `multiclass_<name>` with the `options`."""

    def unweighted(rows: Scored) -> Tensor:
        decided, labels = torch.tensor(decisions(rows)), torch.tensor(rows.labels)
        if rows.predicted.ndim == 1:
            return getattr(torchmetrics, f"binary_{name}")(decided, labels)
        return getattr(torchmetrics, f"multiclass_{name}")(decided, labels, rows.predicted.shape[1], **options)

    return unweighted


AUC = _of_the_order(weighted.auc, influence.on_auc, "binary_auroc")
PR_AUC = _of_the_order(weighted.average_precision, influence.on_average_precision, "binary_average_precision")
LOG_LOSS = mean_error(
    lambda rows: -np.log(chance_of_label(rows).clip(EPSILON)),
    unweighted=lambda rows: -torch.tensor(chance_of_label(rows)).clamp_min(EPSILON).log().mean(),
)
ACCURACY = mean_metric(is_right, unweighted=_of_decisions("accuracy", average="micro"), bounds=(0, 1))
F1 = _mean_over_classes(
    _decisions_by_class,
    weighted.f1,
    influence.on_f1,
    _of_decisions("f1_score"),
    lambda rows: any(_decisions_by_class(rows)),
)
CLASS_METRICS = {"auc": AUC, "pr_auc": PR_AUC, "log_loss": LOG_LOSS, "accuracy": ACCURACY, "f1": F1}
