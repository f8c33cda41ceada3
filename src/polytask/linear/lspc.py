"""Defines the one linear estimator of classes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from polytask.core.errors import PolytaskError
from polytask.core.settings import Count, Positive, checked_fields
from polytask.linear.arrays import WAYS_TO_GIVE_TASKS, as_cells, as_matrix, as_weights, column_names_of, per_row
from polytask.linear.ridge import SharedRidge


@dataclass(kw_only=True, eq=False)
class LSPC(ClassifierMixin, SharedRidge):
    """Fits the least-squares probabilistic classifier (Sugiyama 2010) with the shared and own parts of `SharedRidge`.

    For each class, Gaussian bumps at up to `centres` training rows are fitted to its indicator; the fits are clipped
    at zero and normalised. A bump's deviation is `width` times the median distance between centres. Departures:
    there is at most a centre per 20 rows, since the shared part has no penalty, and an intercept unless it is off.
    `coef_` is [classes, T, centres].

    Args:
        lam: As in `SharedRidge`.
        task_lam: As in `SharedRidge`.
        centres: The most bumps.
        width: A factor on their deviation.

    Example:
        ```python
        classes = LSPC(centres=10).fit(X, y > 0, task).predict(X, task)
        ```
    """

    name = "lspc"
    __metadata_request__predict_proba: ClassVar = {"task": True}
    centres: Count = 100
    width: Positive = 1.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags, tags.target_tags.multi_output = None, False
        return tags

    def place_centres(self, x: np.ndarray, seed: int = 0) -> None:
        picks = np.random.default_rng(seed).permutation(len(x))[: min(self.centres, max(len(x) // 20, 3))]
        self.centres_ = np.unique(x[picks].astype(float), axis=0)
        self.deviation_ = self.width * (float(np.median(pdist(self.centres_))) if len(self.centres_) > 1 else 1.0)

    def basis(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(cdist(x, self.centres_, "sqeuclidean") / (-2 * self.deviation_**2)))

    def plain(self) -> SharedRidge:
        return SharedRidge(lam=self.lam, task_lam=self.task_lam, intercept=self.intercept, folds=self.folds)

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Fits all tasks to `y`, which holds each row's class. None or NaN is a missing one."""
        checked_fields(self)
        self._columns = column_names_of(X)
        x, task = self._matrix_and_tasks(X, task)
        self.n_features_in_ = x.shape[1] + (self.task_column is not None)
        labels, known = _labels(y, len(x))
        self.place_centres(x)
        self.classes_, basis = np.unique(labels[known]), self.basis(x)
        cells = (
            as_cells(basis, np.where(known, labels == label, np.nan), task, sample_weight) for label in self.classes_
        )
        self.fits_ = [self.plain().fit_cells(*of_class) for of_class in cells]
        self.tasks_, self.coef_ = self.fits_[0].tasks_, np.stack([fit.coef_ for fit in self.fits_])
        return self

    def predict_proba(self, X: Any, task: Any = None) -> np.ndarray:
        """Returns the probabilities `[n, classes]`, in the order of `classes_`."""
        self._require_fitted()
        x, task = self._matrix_and_tasks(X, task, self.centres_.shape[1])
        basis = self.basis(x)
        clipped = np.column_stack([fit.predict(basis, task) for fit in self.fits_]).clip(1e-12)
        return np.asarray(clipped / clipped.sum(1, keepdims=True))

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """Returns each row's likeliest class."""
        likeliest = self.predict_proba(X, task).argmax(1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """Returns the accuracy. The arguments are those of `fit`."""
        predicted = self.predict(X, task)
        labels, known = _labels(y, len(predicted))
        return float(np.average(predicted == labels, weights=known * as_weights(sample_weight, len(predicted))))

    @property
    def task_covariance_(self) -> np.ndarray:
        """Averages the covariances of the classes' fits."""
        return np.asarray(np.mean([fit.task_covariance_ for fit in self.fits_], 0))

    def _matrix_and_tasks(self, X: Any, task: Any, width: int | None = None) -> tuple[np.ndarray, Any]:
        X, task = self._inputs_and_tasks(X, task)
        if task is None:
            raise PolytaskError(f"LSPC needs each row's task. {WAYS_TO_GIVE_TASKS}")
        return as_matrix(X, width), task


def _labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's class, and whether it has one."""
    labels = per_row(y, rows, "y")
    known = np.array([label is not None and label == label for label in labels], bool)
    if not known.any():
        raise PolytaskError("y has no labels. Give some rows a class.")
    return labels, known
