"""Fits the calibration, the thresholds, the prediction intervals and the use of known labels on held-out rows."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.model_selection import PredefinedSplit

from polytask.columns.known import KNOWN
from polytask.config.settings import Settings
from polytask.core.devices import device_of
from polytask.core.errors import PolytaskError
from polytask.learners.explaining import with_background
from polytask.learners.job import Trained
from polytask.learners.known import KnownLabels
from polytask.metrics.scores import outcomes
from polytask.metrics.units import units_of
from polytask.predictor import Predictor
from polytask.predictor.analysis import tune_thresholds
from polytask.predictor.calibration import fit_calibration, require_calibratable
from polytask.predictor.conformal import fit_residuals
from polytask.predictor.modules.informed import Informed
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.strategies import Traits
from polytask.tables.dataset import TableDataset
from polytask.trained.modules.calibrated import Calibration

PARTS = 5


def check_adjustable(settings: Settings, data: TableDataset) -> None:
    """Refuses, before training, too few rows to calibrate on. With folds, all training rows are held out in turn."""
    if KNOWN in data.schema.inputs and not (settings.fold_count or settings.is_fold or data.val.rows.observed.any()):
        raise PolytaskError(
            "data.known learns from held-out rows, and there are none. Raise data.split.val, or use folds=5."
        )
    if settings.calibrate and settings.fold_count:
        require_calibratable(data.schema, data.train, "Add rows, or remove calibrate=true.")
    elif settings.calibrate:
        require_calibratable(data.schema, data.val, "Raise data.split.val, use folds=5, or remove calibrate=true.")


def adjusted(settings: Settings, trained: Trained, source: Predictor | None) -> tuple[Predictor, dict[str, Predicted]]:
    """Returns the model as its user gets it, and the held-out rows with their predictions calibrated.

    Calibration, thresholds and residuals are fitted on `cv` if there is one, and else on `val`. The model keeps the
    thresholds of a source whose tasks it has, unless they are tuned anew.
    """
    model, held_out = trained.model, trained.held_out
    schema, used = model.schema, "cv" if "cv" in held_out else "val"
    if settings.calibrate is not False:
        fit = partial(fit_calibration, schema, cautious=settings.calibrate is None)
        is_average = used == "cv" and not (settings.refit and settings.learner.own_folds)
        calibration = fit(held_out[used], for_average=is_average and settings.data["rules"]["calibrates"])
        if calibration.scalings or calibration.spreads:
            model = calibration.of_model(model)
            held_out = {
                name: calibration.of_rows(rows) if rows.folds is None else _cross_calibrated(fit, rows, rows.folds)
                for name, rows in held_out.items()
            }
    if settings.tune_thresholds:
        model = replace(model, thresholds=tune_thresholds(schema, held_out[used]))
        held_out = {name: _cross_tuned(schema, rows) for name, rows in held_out.items()}
    elif source and not Traits.of(settings.strategy["name"]).new_heads:
        model = replace(model, thresholds=source.thresholds)
    model = replace(model, residuals=fit_residuals(schema, held_out[used]), combine=settings.combine or {})
    if KNOWN in schema.inputs and not settings.is_fold:
        known = KnownLabels(schema, held_out[used], settings.seed)
        correction = deepcopy(known.fitted()).to(device_of(model.module))
        model = replace(model, module=Informed(model.module, correction).eval())
        residuals = model.residuals | fit_residuals(schema, known.predicted(known.some_shown), with_known=True)
        model = replace(model, residuals=residuals, metrics={KNOWN: known.worth()})
        held_out = held_out | {f"{used}_{KNOWN}": known.predicted()}
    return with_background(model, trained.data.train), held_out


def _cross_calibrated(fit: Callable[[Predicted], Calibration], cv: Predicted, folds: np.ndarray) -> Predicted:
    """Calibrates each fold on the others, or the figures would only show that a fit fits."""
    predictions = cv.predictions.copy()
    for others, own in PredefinedSplit(folds).split():
        predictions[own] = fit(cv.take(others)).of_rows(cv.take(own)).predictions
    return replace(cv, predictions=predictions)


def _cross_tuned(schema: Schema, rows: Predicted) -> Predicted:
    """Gives each fold, or each fifth of the rows, thresholds that were tuned on the others, to be scored by."""
    thresholds = {outcome.name: np.empty(len(rows.split)) for outcome in outcomes(schema) if outcome.target.is_event}
    parts = units_of(rows.split).of_row % PARTS if rows.folds is None else rows.folds
    for others, own in PredefinedSplit(parts).split():
        for name, threshold in tune_thresholds(schema, rows.take(others)).items():
            thresholds[name][own] = threshold
    return replace(rows, thresholds=thresholds)
