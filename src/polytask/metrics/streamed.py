"""Computes the metrics of a task with a label for each token or pixel, from a state of fixed size."""

import torch
import torchmetrics
from torch import Tensor

from polytask.tasks.base import Task


class Confusion(torchmetrics.Metric):
    """Counts one confusion matrix. mIoU averages over the classes that are among the labels or the predictions."""

    lower_is_better = {"miou": False, "accuracy": False}  # noqa: RUF012
    counts: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.classes = len(task.classes)
        self.add_state("counts", torch.zeros(self.classes**2, dtype=torch.int64), "sum")

    def update(self, predicted: Tensor, labels: Tensor) -> None:
        decided = predicted.argmax(1) if predicted.ndim > 1 else predicted >= 0.5
        self.counts += (labels.long() * self.classes + decided).bincount(minlength=self.classes**2)

    def compute(self) -> dict[str, Tensor]:
        matrix = self.counts.view(self.classes, -1).double()
        right = matrix.diagonal()
        return {
            "miou": (right / (matrix.sum(0) + matrix.sum(1) - right)).nanmean(),
            "accuracy": right.sum() / matrix.sum(),
        }


class Errors(torchmetrics.Metric):
    """Sums in float64, around the task's mean, so that R2 holds over millions of pixels and in any unit."""

    lower_is_better = {"r2": False, "mse": True, "rmse": True, "mae": True}  # noqa: RUF012
    sums: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.centre = task.mean
        self.add_state("sums", torch.zeros(5, dtype=torch.float64), "sum")

    def update(self, predicted: Tensor, labels: Tensor) -> None:
        errors = (predicted[:, 0] if predicted.ndim > 1 else predicted).double() - labels
        centred = labels.double() - self.centre
        terms = (torch.ones_like(errors), errors.square(), errors.abs(), centred, centred.square())
        self.sums += torch.stack([term.sum() for term in terms])

    def compute(self) -> dict[str, Tensor]:
        _, mse, mae, mean, mean_square = self.sums / self.sums[0]
        return {"r2": 1 - mse / (mean_square - mean**2), "mse": mse, "rmse": mse.sqrt(), "mae": mae}


def streamed_metrics(task: Task) -> type[Confusion] | type[Errors] | None:
    """Returns what scores this kind, with the main metric first. Other kinds, such as quantiles, have only their loss."""
    return Confusion if task.has_classes else Errors if task.predicts_number and task.metrics else None
