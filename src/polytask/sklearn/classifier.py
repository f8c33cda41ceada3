"""Defines the estimator whose labels are classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from polytask.linear.arrays import as_weights
from polytask.sklearn.base import Label, MultiTaskEstimator
from polytask.sklearn.classes import ClassCoding
from polytask.tasks.base import Task


class MultiTaskClassifier(ClassifierMixin, MultiTaskEstimator):
    """Predicts one or more labels with one model, which `polytask.fit` trains. NaN or None is a missing label.

    Each label has two or more classes of its own: text, booleans or whole numbers. The other attributes are those of
    `MultiTaskRegressor`.

    Args:
        model: As in `MultiTaskRegressor`.
        max_epochs: As in `MultiTaskRegressor`.
        validation_fraction: As in `MultiTaskRegressor`.
        random_state: As in `MultiTaskRegressor`.
        settings: Any other arguments of `polytask.fit`, such as `{"calibrate": True}`.

    Attributes:
        classes_: The classes in order. With several labels, a list that has such an array for each.

    Example:
        ```python
        classifier = MultiTaskClassifier(model="shared_ridge").fit(X, Y > 0)
        first, second = classifier.predict_proba(X)
        ```
    """

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Returns `[n, classes]` in the order of `classes_` or, with several labels, a list of such arrays."""
        probabilities = self._probabilities(X)
        return probabilities if self.n_outputs_ > 1 else probabilities[0]

    def predict(self, X: Any) -> np.ndarray:
        """Returns the likeliest classes: `[n, tasks]`, or `[n]` for 1-D labels. It follows `tune_thresholds`."""
        columns = self._decisions(X)
        share_a_type = len({column.dtype.kind for column in columns}) == 1
        return self._shaped_like_y(np.stack(columns, 1, dtype=None if share_a_type else object))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of rows whose labels are all predicted right. Gaps and unlabelled rows are left out."""
        columns = self._decisions(X)
        labels = self._labels_to_score(y, len(columns[0]))
        known = labels.notna().to_numpy()
        is_right = np.ones(len(labels), bool)
        for at, decisions in enumerate(columns):
            rows = known[:, at]
            is_right[rows] &= labels.iloc[rows, at].to_numpy(object) == decisions[rows]
        weights = as_weights(sample_weight, len(labels)) * known.any(1)
        return float(np.average(is_right, weights=weights)) if weights.any() else np.nan

    def _learnable(self, labels: pd.DataFrame, counted: np.ndarray) -> dict[str, Label]:
        self._codings = {name: ClassCoding.of(column, counted) for name, column in labels.items()}
        classes = [coding.values for coding in self._codings.values()]
        self.classes_ = classes if self.n_outputs_ > 1 else classes[0]
        varying = {name: coding for name, coding in self._codings.items() if len(coding.trained) > 1}
        return {name: coding.label(labels[name][counted]) for name, coding in varying.items()}

    def _tasks(self) -> dict[str, Task]:
        return {task.name: task for task in self.predictor_.schema.targets} if self.predictor_ else {}

    def _probabilities(self, X: Any) -> list[np.ndarray]:
        predictions, tasks = self._predictions(X), self._tasks()
        probabilities = []
        for name, coding in self._codings.items():
            chances = np.zeros((len(predictions), len(coding.values)))
            if task := tasks.get(name):
                given = predictions[[name + suffix for suffix in task.main_columns]].to_numpy(float)
                chances[:, coding.positions_of(task)] = np.hstack([1 - given, given]) if task.is_event else given
            else:
                chances[:, coding.trained] = 1
            probabilities.append(chances)
        return probabilities

    def _decisions(self, X: Any) -> list[np.ndarray]:
        probabilities, tasks = self._probabilities(X), self._tasks()
        thresholds = self.predictor_.thresholds if self.predictor_ else {}
        decisions = []
        for (name, coding), chances in zip(self._codings.items(), probabilities, strict=True):
            chosen = chances.argmax(1)
            if name in thresholds:
                negative, positive = coding.positions_of(tasks[name])
                chosen = np.where(chances[:, positive] >= thresholds[name], positive, negative)
            decisions.append(coding.values[chosen])
        return decisions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
