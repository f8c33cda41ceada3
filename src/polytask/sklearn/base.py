"""Holds what the regressor and the classifier share: their parameters, and the calls to `fit` and `predict`."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from polytask.api import fit
from polytask.core.errors import InputError, PolytaskError, listing, warn
from polytask.core.settings import column_names
from polytask.linear.arrays import as_weights
from polytask.predictor import Predictor
from polytask.sklearn.precision import predict_in_float64
from polytask.sklearn.settings import checked_settings, seed_from, split_for, task_options, texts_in, with_key
from polytask.sklearn.tables import (
    checked_inputs,
    counting_columns,
    input_frame,
    label_frame,
    unused_names,
)

# Training draws from PyTorch's one global generator, so joblib's threads take turns. Its processes do not.
TRAINING = threading.Lock()


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except PolytaskError as error:
        raise InputError(str(error)) from None


class Label(NamedTuple):
    """Holds a column of Y, as `polytask.fit` gets it."""

    cells: pd.Series
    task: dict[str, Any]  # its entry in `data.tasks`, less the name


class MultiTaskEstimator(BaseEstimator):
    """A subclass says how a column of Y becomes a task, in `_learnable`, and how predictions become its results."""

    predictor_: Predictor | None

    def __init__(
        self,
        model: str | Mapping[str, Any] = "ple",
        *,
        max_epochs: int | None = None,
        validation_fraction: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.settings = settings

    def set_params(self, **params: Any) -> Self:
        """Also sets single keys within `model` and `settings`, as in `model__dropout` or `settings__optimizer__lr`."""
        inner = {key: params.pop(key) for key in list(params) if key.startswith(("model__", "settings__"))}
        super().set_params(**params)
        for key, value in inner.items():
            name, *path = key.split("__")
            setattr(self, name, with_key(getattr(self, name), path, value))
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains one model for all columns of the labels.

        Args:
            X: An array, or a pandas, Polars or Arrow frame, which may hold text, dates and gaps.
            y: The labels, `[n]` or `[n, tasks]`. NaN or None is a missing one.
            sample_weight: `[n]`, not negative. A row of weight 0 is left out.
        """
        if self.__sklearn_is_fitted__():
            del self.predictor_  # a fit that fails leaves no earlier model behind
        inputs = self._inputs(X, y, reset=True)
        labels, self._is_flat = label_frame(y, len(inputs))
        weights = as_weights(sample_weight, len(inputs))
        self.n_outputs_ = labels.shape[1]
        self.task_names_ = unused_names(labels.columns, inputs.columns)

        counted = weights > 0
        labels = labels.set_axis(self.task_names_, axis=1)
        if empty := list(labels.columns[labels[counted].isna().all()]):
            raise InputError(
                f"The label {empty[0]!r} is missing in every row, or its rows have weight 0. Remove it from Y."
            )
        learnable = self._learnable(labels, counted)
        if constant := [repr(name) for name in self.task_names_ if name not in learnable]:
            warn(f"Nothing to learn for {listing(constant, 5)}: a label that has only one value is predicted as that.")
        with _as_value_errors():
            given_weights = None if sample_weight is None else weights[counted]
            self.predictor_ = self._trained(inputs[counted], learnable, given_weights) if learnable else None
        return self

    def _learnable(self, labels: pd.DataFrame, counted: np.ndarray) -> dict[str, Label]:
        """Returns the `counted` rows of each label that varies among them, and records how to predict the others."""
        raise NotImplementedError

    def _trained(self, inputs: pd.DataFrame, labels: dict[str, Label], weights: np.ndarray | None) -> Predictor:
        settings = checked_settings(self.settings)
        options = task_options(settings.pop("tasks", ()), self.task_names_)
        tasks = [{"name": name} | label.task | options.get(name, {}) for name, label in labels.items()]
        table = pd.concat([inputs, *(label.cells.rename(name) for name, label in labels.items())], axis=1)
        if weights is not None:
            (weight_column,) = unused_names(["sample_weight"], table.columns)
            table = pd.concat([table, pd.Series(weights, table.index, name=weight_column)], axis=1)
            tasks = [{"weight": weight_column} | task for task in tasks]

        named = texts_in(self.settings)
        counting = [name for name in counting_columns(inputs) if name not in named]
        settings["numeric"] = [*column_names(settings.get("numeric"), inputs), *counting]

        seed = seed_from(self.random_state)
        labelled_rows = int(table[list(labels)].notna().any(axis=1).sum())
        settings["split"] = split_for(self.validation_fraction, labelled_rows, seed) | dict(settings.get("split", {}))
        if self.max_epochs is not None:
            settings["trainer.max_epochs"] = self.max_epochs
        settings.setdefault("verbose", False)
        with TRAINING:
            return fit(table, tasks=tasks, model=self.model, seed=seed, **settings)

    def _inputs(self, X: Any, y: Any = "no_validation", reset: bool = False) -> pd.DataFrame:
        """Returns X as a frame with the column names of `fit`, which are x0, x1, ... if it had none."""
        X = checked_inputs(X)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        return input_frame(X, getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])]))

    def _predictions(self, X: Any) -> pd.DataFrame:
        """Returns what the Predictor gives. A label that was constant has no column."""
        check_is_fitted(self, "predictor_")
        inputs = self._inputs(X)
        if self.predictor_ is None:
            return inputs[[]]
        with _as_value_errors():
            return predict_in_float64(self.predictor_, inputs)

    def _shaped_like_y(self, columns: np.ndarray) -> np.ndarray:
        return columns[:, 0] if self._is_flat else columns

    def _labels_to_score(self, y: Any, rows: int) -> pd.DataFrame:
        labels, _ = label_frame(y, rows)
        if labels.shape[1] != self.n_outputs_:
            raise InputError(f"Y has {labels.shape[1]} columns, and the model was fitted on {self.n_outputs_}.")
        return labels

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags
