"""Predicts the mean of any number."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from polytask.core import influence
from polytask.core.bounds import TOBIT_R2, constant_for, noise_of, surprise
from polytask.core.calibration_metrics import calibration_slope, least_squares_slope
from polytask.core.metric import Metric, Scored, Torchmetrics, at_the_mean, mean_error, share_explained
from polytask.tasks.base import KINDS, Rule, Task
from polytask.tasks.labels import LabelSummary

torchmetrics = Torchmetrics("regression")


def _squared_errors(rows: Scored) -> np.ndarray:
    return np.asarray((rows.predicted - rows.nearest_labels) ** 2)


def _rmse(rows: Scored) -> float:
    return math.sqrt(rows.mean(_squared_errors(rows)))


def _influence_on_rmse(rows: Scored) -> np.ndarray:
    return influence.on_mean(_squared_errors(rows), rows.weights) / (2 * _rmse(rows) or 1)


R2 = share_explained(_squared_errors, at_the_mean)


def _unweighted_r2(rows: Scored) -> Any:
    """Avoids `r2_score`, which takes any sum of squares under 1e-4 for zero, and so depends on the label's unit."""
    if rows.sides is not None:
        return R2.compute(rows)
    predicted, labels = rows.tensors()
    return 1 - torchmetrics.mean_squared_error(predicted, labels) / labels.var(correction=0) if rows.varied else None


def _log_likelihood_ratios(rows: Scored) -> np.ndarray:
    """Sets each row's likelihood against that under the best constant. Each has its own likeliest noise."""
    labels, predicted = torch.tensor(rows.labels), torch.tensor(rows.predicted).double()
    sides, scale = torch.tensor(0 * rows.labels if rows.sides is None else rows.sides), rows.task.scale
    weights = torch.tensor(rows.weights)
    constant, spread = constant_for(labels, sides, weights, scale)
    surprises = [
        surprise(guesses, labels, sides, noise) + (sides == 0) * noise.log()
        for guesses, noise in ((constant, spread), (predicted, noise_of(predicted, labels, sides, scale, weights)))
    ]
    return (surprises[0] - surprises[1]).numpy()


def _tobit_r2(rows: Scored) -> float | None:
    """Computes Cox and Snell's R2, which without bounds is the usual one."""
    return 1 - math.exp(min(-2 * rows.mean(_log_likelihood_ratios(rows)), 700)) if rows.varied else None


def _influence_on_tobit_r2(rows: Scored) -> np.ndarray:
    ratios = _log_likelihood_ratios(rows)
    return 2 * math.exp(min(-2 * rows.mean(ratios), 700)) * influence.on_mean(ratios, rows.weights)


@KINDS.register("regression")
class Regression(Task):
    """Trains one output by squared error, in standard deviations of the label."""

    metrics: ClassVar = {
        "mse": mean_error(_squared_errors, unweighted=lambda rows: torchmetrics.mean_squared_error(*rows.tensors())),
        "rmse": Metric(
            _rmse,
            lower_is_better=True,
            unweighted=lambda rows: torchmetrics.mean_squared_error(*rows.tensors(), squared=False),
            bounds=(0, math.inf),
            influence=_influence_on_rmse,
        ),
        "mae": mean_error(
            lambda rows: np.abs(rows.predicted - rows.nearest_labels),
            unweighted=lambda rows: torchmetrics.mean_absolute_error(*rows.tensors()),
        ),
        "r2": replace(R2, unweighted=_unweighted_r2, baseline=None),
        "calibration_slope": calibration_slope(least_squares_slope, lambda rows: (rows.predicted, rows.nearest_labels)),
    }
    main_metric: ClassVar = "r2"
    loss_metric: ClassVar = "mse"
    example: ClassVar = (-12.5, 3.0, 20.25, 47.0)
    precedence: ClassVar = -2
    likelihood_factor: ClassVar = 0.5
    least_squares: ClassVar = True
    shares_loss: ClassVar = True
    takes_bounds: ClassVar = True

    @classmethod
    def recognises(cls, labels: LabelSummary) -> bool:
        return labels.numbers is not None and len(labels.numbers) > 2

    @property
    def all_metrics(self) -> Mapping[str, Metric]:
        tobit_r2 = Metric(_tobit_r2, bounds=(-math.inf, 1), influence=_influence_on_tobit_r2)
        return {**super().all_metrics, **({TOBIT_R2: tobit_r2} if self.has_bounds else {})}

    def scaled_to(self, mean: float, deviation: float) -> Self:
        return self.model_copy(update={"mean": mean, "scale": deviation})

    def describe(self) -> str:
        return f"mean {self.mean:.4g}, deviation {self.scale:.4g}" + ", with bounds" * self.has_bounds

    @property
    def width(self) -> int:
        return 1 + self.has_std

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[:, 0] - labels).square()

    def activate(self, outputs: Tensor) -> Tensor:
        offsets = [[self.mean], [0]][: self.width]  # a standard deviation is only scaled
        return outputs * outputs.new_tensor(self.scale) + outputs.new_tensor(offsets)

    def outputs_for(self, predictions: Tensor) -> Tensor:
        return (predictions - predictions.new_tensor([[self.mean], [0]][: self.width])) / self.scale

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Starts at the mean of the scaled labels, which is 0 unless they were weighted anew."""
        if not weights.any() or (weights == 1).all():
            return bias
        return bias + (labels * weights).sum() / weights.sum()

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        """Draws from a Gaussian with variance 1/2, whose log-likelihood is the squared error."""
        return torch.normal(outputs[0], 0.5**0.5, generator=random)

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        means, deviations = outputs[:, :1], outputs[:, 1:]
        mean = (weights * means).sum(0)
        if not self.has_std:
            return mean
        variance = (weights * (deviations.square() + (means - mean).square())).sum(0)
        return torch.cat([mean, variance.sqrt()])

    def outputs_from(self, other: Self, outputs: Tensor) -> Tensor:
        shifts = [[(other.mean - self.mean) / self.scale], [0]][: self.width]
        return outputs * outputs.new_tensor(other.scale / self.scale) + outputs.new_tensor(shifts)

    def lightgbm_objective(self) -> dict[str, Any]:
        return {"objective": "regression"}

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        return means

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        return dict(zip(["", ".std"], predictions.T, strict=False))
