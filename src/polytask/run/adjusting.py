"""What is fitted on held-out rows once training is over: validation rows, or the pooled rows of folds."""

from dataclasses import replace

import numpy as np

from polytask.config.settings import Settings
from polytask.data.dataset import Dataset, Predicted, Split
from polytask.predictor import Predictor
from polytask.predictor.analysis import tune_thresholds
from polytask.predictor.calibration import fit_calibration, require_calibratable
from polytask.predictor.conformal import fit_residuals
from polytask.run.explaining import with_background
from polytask.schema import Schema


def check_adjustable(settings: Settings, data: Dataset) -> None:
    """Before training. With folds, the training rows are all held out in turn."""
    if settings.calibrate and settings.fold_count:
        require_calibratable(data.schema, data.train, "Add rows, or remove calibrate=true.")
    elif settings.calibrate:
        require_calibratable(data.schema, data.val, "Raise data.split.val, use folds=5, or remove calibrate=true.")


def adjusted(
    settings: Settings, model: Predictor, train: Split, held_out: dict[str, Predicted]
) -> tuple[Predictor, dict[str, Predicted]]:
    """The model as its user gets it, and the held-out rows with their predictions calibrated.

    Calibration, thresholds and residuals are fitted on `cv` if there is one, and else on `val`.
    The rows' inputs are encoded as `model` encodes them.
    """
    used = "cv" if "cv" in held_out else "val"
    if settings.calibrate:
        calibration = fit_calibration(model.schema, held_out[used])
        model = calibration.of_model(model)
        held_out = {
            name: calibration.of_rows(rows) if rows.folds is None else _cross_calibrated(model.schema, rows, rows.folds)
            for name, rows in held_out.items()
        }
    if settings.tune_thresholds:
        model = replace(model, thresholds=tune_thresholds(model.schema, held_out[used]))
    model = replace(model, residuals=fit_residuals(model.schema, held_out[used]), combine=settings.combine or {})
    return with_background(model, train), held_out


def _cross_calibrated(schema: Schema, cv: Predicted, folds: np.ndarray) -> Predicted:
    """Each fold is calibrated on the others, or the figures would only show that a fit fits."""
    predictions = cv.predictions.copy()
    for number in np.unique(folds):
        own, others = np.flatnonzero(folds == number), np.flatnonzero(folds != number)
        predictions[own] = fit_calibration(schema, cv.take(others)).of_rows(cv.take(own)).predictions
    return replace(cv, predictions=predictions)
