"""Predicts a number that is zero, or positive and skewed: a spend, a claim's cost, a duration."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from polytask.core.deviance import GINI, LEAST_MEAN, TOTAL_RATIO, tame_exp
from polytask.core.metric import Scored, at_the_mean, mean_error, share_explained
from polytask.tasks.base import KINDS, Rule, Task
from polytask.tasks.classification import away_from_certainty
from polytask.tasks.count import FEW_VALUES
from polytask.tasks.labels import LabelSummary

MANY_ZEROS, SKEWED = 0.05, 2.0
TINY = 1e-30


def _deviances(rows: Scored) -> np.ndarray:
    """Computes Tweedie's deviance at the power 1.5."""
    roots = np.sqrt(rows.predicted[:, 0].clip(LEAST_MEAN))
    return np.asarray(4 * (np.sqrt(rows.labels) - roots) ** 2 / roots)


@KINDS.register("amount")
class Amount(Task):
    """Fits a hurdle model. The outputs are the logit of "not zero", and the log of the mean of the positive amounts.

    Those are fitted by the gamma deviance, whose minimum is their mean whatever their distribution. The predictions
    are the expected amount and the chance of "not zero".
    """

    metrics: ClassVar = {
        "d2": share_explained(_deviances, at_the_mean),
        "tweedie_deviance": mean_error(_deviances),
        "gini": GINI,
        "total_ratio": TOTAL_RATIO,
    }
    main_metric: ClassVar = "d2"
    loss_metric: ClassVar = "tweedie_deviance"
    example: ClassVar = (0.0, 12.5, 140.0, 900.25)
    label_range: ClassVar = (0, math.inf)
    may_end_funnel: ClassVar = True
    shares_loss: ClassVar = True

    @classmethod
    def resembles(cls, labels: LabelSummary) -> bool:
        numbers, rows = labels.numbers, labels.rows_of_numbers
        if numbers is None or len(numbers) <= FEW_VALUES or numbers[0] < 0 or numbers[-1] <= 1:
            return False
        shares, relative = rows / rows.sum(), numbers / numbers[-1]
        deviations = relative - shares @ relative
        skewness = shares @ deviations**3 / (shares @ deviations**2) ** 1.5
        return bool(skewness > SKEWED or (numbers[0] == 0 and shares[0] > MANY_ZEROS and (numbers % 1).any()))

    def scaled_to(self, mean: float, deviation: float) -> Self:
        return self.model_copy(update={"scale": deviation})

    def describe(self) -> str:
        return "zero or positive" + (f", given {self.given}" if self.given else "")

    @property
    def width(self) -> int:
        return 2

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        logits, log_means = outputs.unbind(1)
        is_positive = (labels > 0).to(labels.dtype)
        log_ratios = (labels.clamp_min(TINY).log() - log_means) * is_positive
        half_deviances = tame_exp(log_ratios) - log_ratios - 1
        return binary_cross_entropy_with_logits(logits, is_positive, reduction="none") + half_deviances

    def activate(self, outputs: Tensor) -> Tensor:
        chances = outputs[:1].sigmoid()
        return torch.cat([chances * tame_exp(outputs[1:]) * outputs.new_tensor(self.scale), chances])

    def outputs_for(self, predictions: Tensor) -> Tensor:
        return super().outputs_for(predictions * predictions.new_tensor([[1], [self.scale]]))

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        positive, zero = weights[labels > 0].sum(), weights[labels == 0].sum()
        mean = labels @ weights / positive if positive else torch.ones_like(positive)
        return torch.stack([(positive + 1) / (zero + 1), mean]).log().expand_as(bias)

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        """Draws the amounts from an exponential distribution, whose log-likelihood is half the gamma deviance."""
        sizes = torch.empty_like(outputs[1]).exponential_(generator=random) * tame_exp(outputs[1])
        return torch.bernoulli(outputs[0].sigmoid(), generator=random) * sizes

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        """Averages the expected amounts, and the chances."""
        logits, log_means = outputs[:, :1], outputs[:, 1:]
        parts = (logits.sigmoid(), (-logits).sigmoid(), logits.sigmoid() * tame_exp(log_means))
        positive, zero, expected = ((weights * part).sum(0).clamp_min(TINY).log() for part in parts)
        return torch.cat([positive - zero, expected - positive])

    def outputs_from(self, other: Self, outputs: Tensor) -> Tensor:
        return outputs + outputs.new_tensor([[0], [math.log(other.scale / self.scale)]])

    def label_matrix(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack([labels, labels > 0])

    def lightgbm_objective(self) -> list[dict[str, Any]]:
        return [{"objective": "binary"}, {"objective": "gamma"}]

    def lightgbm_labels(self, labels: np.ndarray) -> list[np.ndarray]:
        return [1.0 * (labels > 0), np.where(labels > 0, labels, np.nan)]

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        expected, chances = means[:, :1], means[:, 1:]
        return torch.cat([chances.logit(), (expected / chances).log()], 1)

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        """Makes the amount one deviation of the labels where no row of a leaf is positive."""
        expected, chances = means[:, :1], means[:, 1:]
        trace = means.new_tensor([floor**2])  # a vector, since an export drops a scalar that is nearly 0
        sizes, chances = (expected + trace) / (chances + trace), away_from_certainty(chances, floor)
        return torch.cat([chances * sizes, chances], 1)

    @property
    def main_columns(self) -> list[str]:
        return ["", ".nonzero"]

    def exported(self, predictions: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.main_columns, predictions.unbind(1), strict=True))
