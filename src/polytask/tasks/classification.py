"""Holds what the kinds with classes share."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from polytask.core.errors import PolytaskError, suggest
from polytask.core.spellings import find_all
from polytask.core.text import truth
from polytask.tasks.base import Rule, Task
from polytask.tasks.class_metrics import EPSILON
from polytask.tasks.labels import LabelSummary, LabelType

ENSEMBLE_FLOOR = {"mean": 1e-15, "vote": 1e-3}  # under an ensemble's probability
CLASS_VALUES: dict[LabelType, Callable[[str], Any]] = {
    "text": str,
    "integer": lambda name: int(Decimal(name)),
    "float": float,
    "boolean": truth,
    "date": datetime.fromisoformat,
}


def class_indices(texts: Sequence[str | None], classes: Sequence[str]) -> np.ndarray:
    """Finds each text's class, or -1. Classes that mean no and yes match any spelling of those."""
    truths = [truth(name) for name in classes]
    if truths in ([False, True], [True, False]):
        return np.array([-1 if truth(text) is None else truths.index(truth(text)) for text in texts], np.int64)
    return find_all(texts, classes)


def class_index(classes: Sequence[str], name: str, key: str) -> int:
    """Finds the position of the class that the setting `key` names."""
    index = int(class_indices([name], classes)[0])
    if index < 0:
        raise PolytaskError(f"Unknown class {name!r} in {key}. {suggest(name, classes)}")
    return index


class Classification(Task):
    """Serves as the base of the kinds with C classes. A subclass defines `logits` and `outputs_for_logits`."""

    main_metric: ClassVar = "auc"
    loss_metric: ClassVar = "log_loss"
    has_classes: ClassVar = True
    least_squares: ClassVar = True
    shares_loss: ClassVar = True

    @classmethod
    def fields_for(cls, labels: LabelSummary) -> dict[str, Any]:
        return {"classes": tuple(labels.classes.names), "label_type": labels.classes.label_type}

    def log_counts(self, labels: Tensor, weights: Tensor) -> Tensor:
        """Returns the log of each class's weighted and smoothed count, `[C]`."""
        return labels.long().bincount(weights, len(self.classes)).float().add(1).log()

    def sample_labels(self, outputs: Tensor, random: torch.Generator) -> Tensor:
        chances = self.logits(outputs).softmax(0)
        return chances.T.multinomial(1, generator=random)[:, 0].to(outputs.dtype)

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        """Averages probabilities for `mean` and votes for `vote`, and sums votes as logits for `boost`."""
        logits = self.logits(outputs)
        classes = torch.arange(logits.shape[1], device=logits.device)[:, None]
        opinions = logits.softmax(1) if rule == "mean" else logits.argmax(1, keepdim=True) == classes
        total = (weights * opinions).sum(0)
        return self.outputs_for_logits(total if rule == "boost" else (total + ENSEMBLE_FLOOR[rule]).log())

    def log_chances(self, predictions: Tensor) -> Tensor:
        """Takes logs. A probability that was rounded to 0 or 1 is first moved by one step of that rounding."""
        rounding = torch.finfo(predictions.dtype)
        if self.is_event:
            predictions = torch.cat([(1 - predictions).clamp_min(rounding.eps / 4), predictions])
        return predictions.clamp_min(rounding.tiny).log()

    def outputs_for(self, predictions: Tensor) -> Tensor:
        return self.outputs_for_logits(self.log_chances(predictions))

    def class_values(self, indices: np.ndarray) -> pa.Array:
        """Returns the classes at these indices, in the type that the labels had. NaN gives null."""
        values = list(map(CLASS_VALUES[self.label_type], self.classes))
        is_huge = self.label_type == "integer" and max(values) >= 2**63
        classes = pa.array(values, pa.uint64() if is_huge else None)
        return classes.take(pa.array(np.nan_to_num(indices).astype(int), mask=np.isnan(indices)))


def away_from_certainty(shares: Tensor, floor: float) -> Tensor:
    """Keeps shares `floor` away from 0 and 1. Near 1, a float64 cannot hold a smaller gap than `EPSILON`.

    The constants are vectors: an export rounds plain numbers to float32, and drops a scalar that is nearly 0 or 1.
    """
    return shares.new_tensor([floor]) + shares.new_tensor([1 - (floor + max(floor, EPSILON))]) * shares
