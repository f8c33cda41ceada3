"""Predicts a skewed number on a log scale, such as a concentration."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from polytask.core.errors import PolytaskError
from polytask.core.settings import Strength
from polytask.tasks.base import KINDS
from polytask.tasks.regression import Regression

LOG = ".log10"


@KINDS.register("log_regression")
class LogRegression(Regression):
    """Is a regression on log10(label + offset). Back in the label's units, that is a typical value and not the mean."""

    example: ClassVar = (0.5, 12.5, 140.0, 9000.25)

    offset: Strength = 0.0

    def check_range(self, labels: np.ndarray, where: Callable[[int], str]) -> None:
        if (is_wrong := labels + self.offset <= 0).any():
            row = int(is_wrong.argmax())
            raise PolytaskError(
                f"Task {self.name!r} has the label {labels[row]:.10g} in {where(row)}, which has no logarithm. "
                "Mend it, or give the task an `offset` to add, such as offset: 1."
            )

    def transformed(self, labels: Any) -> Any:
        return (labels + self.offset).log10() if isinstance(labels, Tensor) else np.log10(labels + self.offset)

    def in_units(self, values: Any) -> Any:
        return 10 ** values.clip(-30, 30) - self.offset

    def describe(self) -> str:
        return f"log10: {super().describe()}"

    def relevance(self, predicted: Any) -> Any:
        return self.in_units(super().relevance(predicted))

    def gains(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(self.in_units(labels))

    @property
    def main_columns(self) -> list[str]:
        return [LOG]

    def columns(self, predictions: np.ndarray, threshold: float | None) -> dict[str, Any]:
        return {"": self.in_units(predictions[:, 0])} | dict(zip([LOG, f"{LOG}.std"], predictions.T, strict=False))

    def exported(self, predictions: Tensor) -> dict[str, Tensor]:
        return {"": self.in_units(predictions[:, 0]), LOG: predictions[:, 0]}

    def calibration_pairs(self, column: Callable[[str], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return column(LOG), self.transformed(column(".label"))
