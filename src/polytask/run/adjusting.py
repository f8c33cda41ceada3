"""What is fitted on held-out rows once training is over: validation rows, or the pooled rows of folds."""

from dataclasses import replace

from polytask.config.settings import Settings
from polytask.data.dataset import Predicted, Split
from polytask.predictor import Predictor
from polytask.predictor.analysis import tune_thresholds
from polytask.predictor.calibration import MORE_ROWS, fit_calibration, require_calibratable
from polytask.predictor.conformal import fit_residuals
from polytask.schema import Schema


def check_adjustable(settings: Settings, schema: Schema, held_out: Split, fix: str = MORE_ROWS) -> None:
    """Before training. `fix` ends the message about too few rows."""
    if settings.calibrate:
        require_calibratable(schema, held_out, fix)


def adjusted(settings: Settings, model: Predictor, held_out: Predicted) -> tuple[Predictor, Predicted]:
    """The model with its calibration, thresholds and residuals, and the rows with their predictions calibrated.

    The rows' inputs are encoded as `model` encodes them.
    """
    if settings.calibrate:
        calibration = fit_calibration(model.schema, held_out)
        model, held_out = calibration.of_model(model), calibration.of_rows(held_out)
    if settings.tune_thresholds:
        model = replace(model, thresholds=tune_thresholds(model.schema, held_out))
    return replace(model, residuals=fit_residuals(model.schema, held_out)), held_out
