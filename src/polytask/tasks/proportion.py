"""Predicts a share from 0 to 1, such as that of a video which was watched."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from polytask.core.metric import Scored, mean_error
from polytask.tasks.base import KINDS, Rule, Task
from polytask.tasks.class_metrics import EPSILON
from polytask.tasks.classification import ENSEMBLE_FLOOR, away_from_certainty
from polytask.tasks.labels import LabelSummary
from polytask.tasks.regression import Regression


def _cross_entropies(rows: Scored) -> np.ndarray:
    shares, labels = rows.predicted, rows.labels
    return np.asarray(-labels * np.log(shares.clip(EPSILON)) - (1 - labels) * np.log((1 - shares).clip(EPSILON)))


@KINDS.register("proportion")
class Proportion(Task):
    """Trains one logit by cross-entropy, with the share as a soft label (Papke and Wooldridge 1996)."""

    metrics: ClassVar = {**Regression.metrics, "log_loss": mean_error(_cross_entropies)}
    main_metric: ClassVar = "r2"
    loss_metric: ClassVar = "log_loss"
    example: ClassVar = (0.0, 0.25, 0.6, 1.0)
    label_range: ClassVar = (0, 1)
    shares_loss: ClassVar = True

    @classmethod
    def resembles(cls, labels: LabelSummary) -> bool:
        numbers = labels.numbers
        return numbers is not None and len(numbers) > 2 and bool(numbers[0] >= 0 and 0.5 < numbers[-1] <= 1)

    def describe(self) -> str:
        return "shares from 0 to 1"

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs.squeeze(1), labels, reduction="none")

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return ((labels @ weights + 0.5) / (weights.sum() + 1)).logit().expand_as(bias)

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        """Draws one trial, of which the loss is the log-likelihood."""
        return torch.bernoulli(outputs[0].sigmoid(), generator=random)

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        """Averages the shares."""
        share, rest = ((weights * logits.sigmoid()).sum(0) + ENSEMBLE_FLOOR["mean"] for logits in (outputs, -outputs))
        return share.log() - rest.log()

    def lightgbm_objective(self) -> dict[str, Any]:
        return {"objective": "cross_entropy"}

    def outputs_for_mean(self, means: Tensor) -> Tensor:
        return means.logit()

    def away_from_limits(self, means: Tensor, floor: float) -> Tensor:
        return away_from_certainty(means, floor)
