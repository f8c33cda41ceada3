"""Predicts how often something happens: 0, 1, 2, ..."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from polytask.core.deviance import LEAST_MEAN, TOTAL_RATIO, tame_exp
from polytask.core.metric import Scored, mean_error, share_explained
from polytask.tasks.base import KINDS, Rule, Task
from polytask.tasks.labels import LabelSummary
from polytask.tasks.regression import Regression

FEW_VALUES = 10  # as many as a rating has
LEAST_RATE = 1e-4  # the most that stands in for LightGBM's labels, which must not all be 0


def _deviances(rows: Scored) -> np.ndarray:
    counts, means = rows.labels, rows.predicted.clip(LEAST_MEAN)
    return np.asarray(2 * (counts * np.log(counts.clip(1) / means) - counts + means))


def _at_one_rate(rows: Scored) -> Scored:
    exposures = np.ones(len(rows.labels)) if rows.exposures is None else rows.exposures
    return replace(rows, predicted=exposures * rows.mean(rows.labels) / rows.mean(exposures))


@KINDS.register("count")
class Count(Task):
    """Fits a Poisson regression. The one output is the log of the expected count for one unit of `exposure`.

    Labels are divided by their variance over their mean, which makes the loss as large as other kinds' and leaves its
    minimum where it is (a quasi-Poisson model).
    """

    metrics: ClassVar = {
        "d2": share_explained(_deviances, _at_one_rate),
        "poisson_deviance": mean_error(_deviances),
        "total_ratio": TOTAL_RATIO,
        "rmse": Regression.metrics["rmse"],
        "mae": Regression.metrics["mae"],
    }
    main_metric: ClassVar = "d2"
    loss_metric: ClassVar = "poisson_deviance"
    example: ClassVar = (0, 3, 10, 25)
    label_range: ClassVar = (0, math.inf)
    takes_fractions: ClassVar = False
    shares_loss: ClassVar = True

    exposure: str | None = None

    @classmethod
    def resembles(cls, labels: LabelSummary) -> bool:
        """Looks for whole numbers that thin out from 0, or many of them with a long tail."""
        numbers, rows = labels.numbers, labels.rows_of_numbers
        if numbers is None or len(numbers) < 3 or numbers[0] not in (0, 1) or (numbers % 1).any():
            return False
        if len(numbers) <= FEW_VALUES:
            return bool(numbers[0] == 0 and rows[0] > 1.5 * rows[1] > 1.5**2 * rows[2])
        return bool(np.average(numbers, weights=rows) < numbers[-1] / 3)

    @property
    def exposure_column(self) -> str | None:
        return self.exposure

    def scaled_to(self, mean: float, deviation: float) -> Self:
        return self.model_copy(update={"scale": deviation**2 / mean if mean else 1.0})

    def describe(self) -> str:
        return f"counts per {self.exposure}" if self.exposure else "counts"

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Computes half the deviance."""
        logs = outputs.squeeze(1)
        return tame_exp(logs) - labels * logs + labels.xlogy(labels) - labels

    def activate(self, outputs: Tensor) -> Tensor:
        return tame_exp(outputs) * outputs.new_tensor(self.scale)

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Starts at the mean rate. Half a count is added, so that a task without any has a rate."""
        if not weights.any():
            return bias
        return ((labels @ weights + 0.5 / self.scale) / weights.sum()).log().expand_as(bias)

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        return torch.poisson(tame_exp(outputs[0]), random)

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        """Averages the expected counts."""
        return (weights * tame_exp(outputs)).sum(0).clamp_min(1e-30).log()

    def outputs_from(self, other: Self, outputs: Tensor) -> Tensor:
        return outputs + outputs.new_tensor(math.log(other.scale / self.scale))

    def lightgbm_objective(self) -> dict[str, Any]:
        return {"objective": "poisson"}

    def lightgbm_labels(self, labels: np.ndarray) -> list[np.ndarray]:
        return [labels if labels.any() else labels + LEAST_RATE]

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        return means.log()

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        return means.maximum(means.new_tensor(floor))
