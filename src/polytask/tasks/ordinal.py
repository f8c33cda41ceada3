"""Predicts one of several classes that have an order: a rating, a grade, a severity."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from polytask.core.errors import PolytaskError, listing
from polytask.core.metric import Metric, Scored, mean_error, share_explained
from polytask.core.settings import Names
from polytask.core.spellings import find_all
from polytask.core.text import fold, numbers_among
from polytask.tasks.base import KINDS
from polytask.tasks.class_metrics import ACCURACY, LOG_LOSS
from polytask.tasks.count import FEW_VALUES, Count
from polytask.tasks.labels import LabelSummary
from polytask.tasks.multiclass import Multiclass

LEAST_GAP = 1e-3  # between two thresholds
SCALES = (
    {"none", "very low", "low", "mid", "medium", "moderate", "high", "very high"},
    {"very poor", "poor", "bad", "fair", "average", "good", "very good", "excellent"},
    {"none", "mild", "moderate", "severe", "critical"},
    {"strongly disagree", "disagree", "neutral", "agree", "strongly agree"},
    {"never", "rarely", "sometimes", "often", "always"},
)


def _is_at_most(rows: Scored) -> np.ndarray:
    """Says whether the label is at most each class, [N, C - 1]."""
    return np.asarray(rows.labels[:, None] <= np.arange(rows.predicted.shape[1] - 1))


def _ranked_probability_scores(rows: Scored) -> np.ndarray:
    return np.asarray(((rows.predicted[:, :-1].cumsum(1) - _is_at_most(rows)) ** 2).mean(1))


def _at_the_base_rates(rows: Scored) -> Scored:
    shares = np.bincount(rows.labels, rows.weights, rows.predicted.shape[1]) / rows.weights.sum()
    return replace(rows, predicted=np.broadcast_to(shares, rows.predicted.shape))


def _kappa(rows: Scored) -> float | None:
    """Computes Cohen's quadratic kappa: 1 less the squared error over that of the same guesses in a random order."""
    guesses, labels = rows.predicted.argmax(1), rows.labels
    by_chance = rows.mean(guesses**2) + rows.mean(labels**2) - 2 * rows.mean(guesses) * rows.mean(labels)
    return 1 - rows.mean((guesses - labels) ** 2) / by_chance if rows.varied else None


@KINDS.register("ordinal")
class Ordinal(Multiclass):
    """Fits a cumulative link (McCullagh 1980): P(label <= k) = sigmoid(threshold_k - score).

    A network gives the score and the gaps between the thresholds, which are positive, so the thresholds are in order.
    The gaps may depend on the row too, so the odds need not be proportional. `link` turns them into each class's
    log-probability, and from there on the task is a multiclass one.
    """

    metrics: ClassVar = {
        "d2": share_explained(_ranked_probability_scores, _at_the_base_rates),
        "rps": mean_error(_ranked_probability_scores, highest=1),
        "kappa": Metric(_kappa, bounds=(-1, 1)),
        "mae": mean_error(lambda rows: np.abs(rows.predicted.argmax(1) - rows.labels)),
        "log_loss": LOG_LOSS,
        "accuracy": ACCURACY,
    }
    main_metric: ClassVar = "d2"
    loss_metric: ClassVar = "rps"
    example: ClassVar = (1, 2, 5, 10)

    order: Names = ()

    @classmethod
    def resembles(cls, labels: LabelSummary) -> bool:
        if labels.numbers is not None:
            is_few = 2 < len(labels.numbers) <= FEW_VALUES
            return is_few and not (2 * labels.numbers % 1).any() and not Count.resembles(labels)
        names = set(map(fold, labels.classes.names))
        return len(names) > 2 and (bool(labels.order) or any(names <= scale for scale in SCALES))

    @classmethod
    def fields_for(cls, labels: LabelSummary) -> dict[str, Any]:
        """Orders the classes. One that `order` names needs no row, and a row whose class it lacks is refused."""
        if labels.positive is not None:
            raise PolytaskError(f"{labels.name!r} is an ordinal task: remove `positive`.")
        found, label_type = labels.classes.names, labels.classes.label_type
        order = list(labels.order) or _by_size(labels.name, found)
        classes = [name if at < 0 else found[at] for name, at in zip(order, find_all(order, found), strict=True)]
        if len(set(classes)) < max(len(order), 2):
            raise PolytaskError(f"`order` of {labels.name!r} must name two classes or more, each once. Mend it.")
        is_typed = set(classes) <= set(found) or (label_type in ("integer", "float") and _are_numbers(classes))
        return {"classes": tuple(classes), "label_type": label_type if is_typed else "text"}

    def describe(self) -> str:
        return " < ".join(self.classes) if len(self.classes) <= FEW_VALUES else f"in order: {listing(self.classes, 10)}"

    def link(self, raw: Tensor) -> Tensor:
        """Turns the score, the middle of the thresholds, and their gaps into each class's log-probability."""
        raw = raw.float() if raw.dtype.itemsize < 4 else raw
        score, middle, gaps = raw[:1], raw[1:2], softplus(raw[2:]) + LEAST_GAP
        zero = torch.zeros_like(score)
        if self.width == 2:
            return logsigmoid(torch.cat([middle - score, score - middle]))
        steps = torch.cat([zero, gaps.cumsum(0)])
        cuts = middle + steps - steps.mean(0, keepdim=True) - score
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), in which nothing cancels
        below_upper, above_lower = torch.cat([logsigmoid(cuts), zero]), torch.cat([zero, logsigmoid(-cuts)])
        return below_upper + above_lower + torch.cat([zero, (1 - (-gaps).exp()).log(), zero])

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        thresholds = self.log_counts(labels, weights).double().softmax(0).cumsum(0)[:-1].logit()
        gaps = (thresholds.diff() - LEAST_GAP).clamp_min(LEAST_GAP)
        return torch.cat([torch.zeros_like(thresholds[:1]), thresholds.mean()[None], gaps.expm1().log()]).expand_as(
            bias
        )

    @property
    def can_rank(self) -> bool:
        return True

    @property
    def _grades(self) -> list[float]:
        """Gives the classes if they are rising numbers, and else their positions."""
        numbers = numbers_among(self.classes)
        return numbers if len(numbers) == self.width and numbers == sorted(numbers) else list(range(self.width))

    def relevance(self, predicted: Any) -> Any:
        return sum(grade * predicted[:, at] for at, grade in enumerate(self._grades))

    def gains(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self._grades)[labels.astype(int)]

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        columns = super().columns(predictions, threshold)
        if _are_numbers(self.classes):
            columns[".mean"] = predictions @ np.array(self.classes, float)
        return columns


def _are_numbers(names: list[str] | tuple[str, ...]) -> bool:
    return len(numbers_among(names)) == len(names)


def _by_size(task: str, names: list[str]) -> list[str]:
    if not _are_numbers(names):
        raise PolytaskError(
            f"The classes of the ordinal task {task!r} are words, whose order is not known: {listing(names, 8)}. "
            f"List them from lowest to highest: {{name: {task}, kind: ordinal, order: [...]}}."
        )
    return sorted(names, key=float)
