"""Defines the estimator whose labels are numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from polytask.core.errors import InputError
from polytask.linear.arrays import as_weights
from polytask.linear.base import mean_r2
from polytask.sklearn.base import Label, MultiTaskEstimator


class MultiTaskRegressor(RegressorMixin, MultiTaskEstimator):
    """Predicts one or more numbers with one model, which `polytask.fit` trains. NaN or None is a missing label.

    Args:
        model: Any of polytask's models: a name, or a dict such as `{"name": "mmoe", "experts": 4}`.
        max_epochs: The most epochs of a network. None is polytask's default.
        validation_fraction: The share of rows that decide when to stop; all others train. None is polytask's default,
            or 0 with under 10 labelled rows.
        random_state: Seeds the weights, the shuffling and the validation split.
        settings: Any other arguments of `polytask.fit`, such as `{"folds": 5}`.

    Attributes:
        predictor_: The trained `polytask.Predictor`. None if every label was constant.
        task_names_: What it calls the columns of the labels.
        n_outputs_: How many those are.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, if X was a frame.

    Example:
        ```python
        regressor = MultiTaskRegressor(model="shared_ridge").fit(X, Y)
        predicted = regressor.predict(X)
        ```
    """

    def predict(self, X: Any) -> np.ndarray:
        """Returns `[n, tasks]`, or `[n]` if the labels were 1-D."""
        predictions = self._predictions(X)
        columns = predictions.reindex(columns=self.task_names_).fillna(self._constants)
        return self._shaped_like_y(columns.to_numpy(float, copy=True))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Averages the tasks' R2, each on the rows that have its label. A task with under two is left out."""
        predicted = self.predict(X).reshape(-1, self.n_outputs_)
        labels = _as_numbers(self._labels_to_score(y, len(predicted)))
        return mean_r2(labels.to_numpy(), predicted, as_weights(sample_weight, len(predicted)))

    def _learnable(self, labels: pd.DataFrame, counted: np.ndarray) -> dict[str, Label]:
        numbers = _as_numbers(labels)[counted]
        self._constants = {name: column.min() for name, column in numbers.items() if column.min() == column.max()}
        varying = numbers.drop(columns=list(self._constants))
        return {name: Label(column, {"kind": "regression"}) for name, column in varying.items()}


def _as_numbers(labels: pd.DataFrame) -> pd.DataFrame:
    numbers = np.full(labels.shape, np.nan)
    for at, (name, column) in enumerate(labels.items()):
        known = column.notna().to_numpy()
        try:
            numbers[known, at] = column[known].astype(object).astype(float)  # as objects, dates are refused
        except (TypeError, ValueError):
            raise InputError(f"The label {name!r} must hold numbers. For classes, use MultiTaskClassifier.") from None
    return pd.DataFrame(numbers, columns=labels.columns)
