"""Predicts the median and other quantiles of any number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor

from polytask.core import influence
from polytask.core.metric import Metric, Scored, mean_error, share_explained
from polytask.core.settings import as_list
from polytask.core.weighted_metrics import effective_rows
from polytask.tasks.base import KINDS, Rule, Task

MEDIAN = 0.5
MOST_QUANTILES = 99
SPREAD_FACTORS = (0.25, 10)  # the least and the most that calibration may use
COSTLY = 1.1  # times the pinball loss without a factor


def _with_the_median(levels: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted({round(level, 8) for level in (*levels, MEDIAN)}))


Level = Annotated[float, Field(gt=0, lt=1)]
Levels = Annotated[
    tuple[Level, ...], Field(max_length=MOST_QUANTILES), BeforeValidator(as_list), AfterValidator(_with_the_median)
]


def _quantiles(labels: np.ndarray, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Finds the constants with the least pinball loss."""
    order = labels.argsort()
    shares = weights[order].cumsum() / weights.sum()
    return labels[order][np.searchsorted(shares[:-1], levels)]


def _pinball_losses(rows: Scored) -> np.ndarray:
    errors = rows.labels[:, None] - rows.by_column
    return np.asarray((errors * (np.array(rows.task.quantiles) - (errors < 0))).mean(1))


def _at_constant_quantiles(rows: Scored) -> Scored:
    constants = _quantiles(rows.labels, rows.weights, rows.task.quantiles)
    return replace(rows, predicted=np.tile(constants, (len(rows.labels), 1)))


def _is_covered(rows: Scored) -> np.ndarray:
    return np.asarray((rows.by_column[:, 0] <= rows.labels) & (rows.labels <= rows.by_column[:, -1]))


def _errors_of_median(rows: Scored) -> np.ndarray:
    return np.asarray(np.abs(rows.by_column[:, rows.task.quantiles.index(MEDIAN)] - rows.labels))


@KINDS.register("quantile")
class Quantile(Task):
    """Trains an output for each level by the pinball loss, in standard deviations of the label.

    The predictions are the outputs in rising order, so they never cross. Sorting cannot raise the loss (Chernozhukov,
    Fernandez-Val and Galichon 2010).
    """

    metrics: ClassVar = {
        "d2": share_explained(_pinball_losses, _at_constant_quantiles),
        "pinball_loss": mean_error(_pinball_losses),
        "coverage": Metric(
            lambda rows: rows.mean(_is_covered(rows)) if len(rows.task.quantiles) > 1 else None,
            bounds=(0, 1),
            ideal="the share between the outer quantiles",
            influence=lambda rows: influence.on_mean(_is_covered(rows), rows.weights),
        ),
        "mae": mean_error(_errors_of_median),
    }
    main_metric: ClassVar = "d2"
    loss_metric: ClassVar = "pinball_loss"
    example: ClassVar = (-12.5, 3.0, 20.25, 47.0)
    predicts_mean: ClassVar = False

    quantiles: Levels = (0.1, MEDIAN, 0.9)

    def scaled_to(self, mean: float, deviation: float) -> Self:
        return self.model_copy(update={"mean": mean, "scale": deviation})

    def describe(self) -> str:
        return f"quantiles {', '.join(f'{level:g}' for level in self.quantiles)}"

    @property
    def width(self) -> int:
        return len(self.quantiles)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Computes twice the mean pinball loss, which for the median alone is the absolute error."""
        errors, levels = labels.unsqueeze(1) - outputs, outputs.new_tensor(self.quantiles)[:, None]
        return 2 * torch.maximum(levels * errors, (levels - 1) * errors).mean(1)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sort(0).values * outputs.new_tensor(self.scale) + outputs.new_tensor(self.mean)

    def outputs_for(self, predictions: Tensor) -> Tensor:
        return (predictions - self.mean) / self.scale

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        if not weights.any():
            return bias
        return torch.tensor(_quantiles(labels.cpu().numpy(), weights.cpu().numpy(), self.quantiles)).expand_as(bias)

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        return (weights * outputs.sort(1).values).sum(0)

    def outputs_from(self, other: Self, outputs: Tensor) -> Tensor:
        shift = (other.mean - self.mean) / self.scale
        return outputs * outputs.new_tensor(other.scale / self.scale) + outputs.new_tensor(shift)

    def spread_factors(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Finds the factor on each level's distance from the median with which it has that share of labels below it.

        As in split conformal prediction, the k-th of n rows stands for the share k / (n + 1). Where labels are tied, some
        rows have no distance, and no factor covers them. So one that clearly raises the pinball loss gives way to the
        factor with the least loss, in which each row counts by its distance.
        """
        median, rows = predictions[:, self.quantiles.index(MEDIAN)], effective_rows(weights)
        factors = np.ones(self.width)
        for at, level in enumerate(self.quantiles):
            if level != MEDIAN:
                reach = np.abs(predictions[:, at] - median).clip(1e-9 * self.scale)
                needed = np.sign(level - MEDIAN) * (labels - median) / reach  # the factor that just covers each row
                share = max(level, 1 - level) * (rows + 1) / rows
                (factor,) = _quantiles(needed, weights, [min(share, 1)])
                errors = needed[:, None] - np.array([factor, 1])
                with_factor, without = (weights * reach) @ (errors * (max(level, 1 - level) - (errors < 0)))
                if with_factor > COSTLY * without:
                    (factor,) = _quantiles(needed, weights * reach, [max(level, 1 - level)])
                factors[at] = factor if share <= 1 else max(factor, 1)  # too few rows to show that it reaches too far
        return factors.clip(*SPREAD_FACTORS)

    def with_spread(self, outputs: Tensor, factors: Tensor) -> Tensor:
        rising = outputs.sort(0).values
        median = rising[self.quantiles.index(MEDIAN)]
        return (median + factors[:, None] * (rising - median)).sort(0).values

    def lightgbm_objective(self) -> list[dict[str, Any]]:
        return [{"objective": "quantile", "alpha": level} for level in self.quantiles]

    def lightgbm_labels(self, labels: np.ndarray) -> list[np.ndarray]:
        return [labels] * self.width

    @property
    def main_columns(self) -> list[str]:
        return ["" if level == MEDIAN else f".q{100 * level:.8g}" for level in self.quantiles]

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        columns = super().columns(predictions, threshold)
        return {"": columns.pop("")} | columns

    def exported(self, predictions: Tensor) -> dict[str, Tensor]:
        columns = dict(zip(self.main_columns, predictions.unbind(1), strict=True))
        return {"": columns.pop("")} | columns
