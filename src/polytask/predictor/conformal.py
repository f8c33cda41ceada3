"""Gives `predict(coverage=...)` normalised split conformal intervals (Papadopoulos, Gammerman and Vovk 2008).

A held-out row's score is its absolute error divided by its difficulty. A new row's interval reaches to either side of
its prediction by its own difficulty times the scores' quantile.
"""

import math
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from itertools import product
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from polytask.columns.known import KNOWN
from polytask.core.batch import Inputs
from polytask.core.bounds import drawn
from polytask.core.errors import PolytaskError, count, listing
from polytask.core.seeds import generator
from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.scores import Outcome, target_outcomes
from polytask.predictor.difficulty import Difficulty, Errors, fit_difficulty
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.tables.design import Design

LEVELS = 20  # of each vocabulary. Stored models count their columns by it, so it must not change
MOST_CELLS = 2_000_000  # rows times columns, at one time
SAMPLE_SIZES = (2_000, 20_000)  # the rows that are kept of many: for the widest tables, and for narrow ones
FOLDS = 5  # in which the difficulty is cross-fitted
KEPT_SCORES = 200  # evenly spread, and as many again towards the largest
STORED = ("rows", "levels", "scores", *(field.name for field in fields(Difficulty)))


def fit_residuals(schema: Schema, held_out: Predicted, with_known: bool = False) -> dict[str, Tensor]:
    """Fits `Predictor.residuals`, with keys such as `2.scores` for the third target, on inputs encoded by `schema`.

    Those for rows `with_known` labels are fitted apart, and have keys such as `2.known.scores`.
    """
    residuals: dict[str, Tensor] = {}
    for outcome in _numbers(schema):
        columns, predicted = _Columns(schema, outcome, with_known), outcome.outputs(schema, held_out.predictions)[:, 0]
        draw = partial(drawn, random=generator(outcome.index))  # since a bound's own error would be too small
        sizes = np.abs(outcome.filled_labels(schema, held_out.split, predicted, draw) - predicted)
        is_meant = columns.is_for(held_out.split.rows.inputs)
        usable = np.flatnonzero(np.isfinite(sizes) & (outcome.weights(held_out.split) > 0) & is_meant)
        if not len(usable):
            continue
        sample_size = np.clip(MOST_CELLS // columns.width, *SAMPLE_SIZES)
        rows = np.random.default_rng(0).permutation(usable)[:sample_size]
        sample = held_out.split.take(torch.from_numpy(rows))
        errors = Errors(sizes[rows], outcome.weights(sample), sample.rows.inputs.group.numpy(), schema.group_count)

        x = columns(predicted[rows], sample.rows.inputs).astype(np.float32)
        model, difficulty = fit_difficulty(x, errors, _folds(sample))
        if (falling := _falling_with_time(model, x, sample.times)).any():
            model, difficulty = fit_difficulty(x * ~falling, errors, _folds(sample))
        arrays = vars(model) | _quantiles(errors.sizes / difficulty, errors.weights)
        residuals |= {f"{columns.key}.{name}": torch.tensor(array) for name, array in arrays.items()}
    return residuals


class Intervals:
    """Gives one model's prediction intervals at one coverage. The constructor refuses what the model cannot give."""

    def __init__(self, schema: Schema, residuals: Mapping[str, Tensor], coverage: float) -> None:
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise PolytaskError(f"coverage is a share between 0 and 1, such as 0.9, and not {coverage!r}.")
        outcomes = _numbers(schema)
        if not outcomes:
            kinds = listing((f"{target.name!r} is {target.kind}" for target in schema.targets), 5)
            raise PolytaskError(f"coverage puts intervals around numbers, and {kinds}. Predict without it.")
        if lacking := [repr(outcome.name) for outcome in outcomes if f"{outcome.index}.scores" not in residuals]:
            raise PolytaskError(
                f"coverage needs the errors on held-out rows, and this model has none stored for {listing(lacking, 5)}. "
                "Train again with `polytask train` or polytask.fit, with labelled validation rows (data.split.val above 0)."
            )
        self.schema: Schema = schema
        self.parts: list[tuple[Outcome, _Columns, Difficulty, float]] = []
        for outcome, with_known in product(outcomes, (False, True)):
            columns = _Columns(schema, outcome, with_known)
            own = {name: residuals[key].numpy() for name in STORED if (key := f"{columns.key}.{name}") in residuals}
            if not with_known:
                _require_enough_rows(outcome.name, float(own["rows"]), coverage)
            if own and own["levels"][-1] >= coverage * with_known:  # with too few, the wider intervals stay
                difficulty = Difficulty(*(own[field.name] for field in fields(Difficulty)))
                quantile = float(np.interp(float(coverage), own["levels"], own["scores"]))
                self.parts.append((outcome, columns, difficulty, quantile))

    def around(self, predictions: np.ndarray, inputs: Inputs) -> dict[str, dict[str, np.ndarray]]:
        """Returns `.low` and `.high` by target, for predictions [N, O]."""
        bounds, reaches = {}, {outcome.name: np.empty(inputs.rows) for outcome, *_ in self.parts}
        for outcome, columns, difficulty, quantile in self.parts:
            predicted = outcome.outputs(self.schema, predictions)[:, 0]
            reach, size = reaches[outcome.name], MOST_CELLS // columns.width + 1
            for block in (slice(start, start + size) for start in range(0, inputs.rows, size)):
                rows = inputs.take(block)
                own = quantile * difficulty(columns(predicted[block], rows), rows.group.numpy())
                reach[block] = np.where(columns.is_for(rows), own, reach[block])
            low, high = outcome.target.in_units(
                np.clip([predicted - reach, predicted + reach], *outcome.target.label_range)
            )
            bounds[outcome.name] = {".low": low, ".high": high}
        return bounds


def _numbers(schema: Schema) -> list[Outcome]:
    return [outcome for outcome in target_outcomes(schema) if outcome.target.predicts_number]


class _Columns:
    """Gives the columns that difficulty may depend on: the prediction, and the inputs as linear models see them."""

    def __init__(self, schema: Schema, outcome: Outcome, with_known: bool) -> None:
        """`with_known` adds which of the labels that the task sees are known."""
        features = schema.inputs.get(KNOWN, []) if with_known else []
        self.known = [at for at, feature in enumerate(features) if outcome.name not in feature.fitted["hidden_from"]]
        self.key, self.with_known = str(outcome.index) + f".{KNOWN}" * with_known, with_known
        self.target, self.design = outcome.target, Design(schema, LEVELS, gaps=list(range(schema.numeric)))
        self.width = 1 + self.design.width + len(self.known)

    def _is_known(self, inputs: Inputs) -> np.ndarray:
        return (~inputs[KNOWN][:, self.known].isnan()).numpy() if self.known else np.empty((inputs.rows, 0), bool)

    def is_for(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(self._is_known(inputs).any(1) | (not self.with_known))

    def __call__(self, predicted: np.ndarray, inputs: Inputs) -> np.ndarray:
        scaled = (predicted[:, None] - self.target.mean) / self.target.scale
        columns = np.hstack([scaled, self.design(inputs).numpy()]) if self.design.width else scaled
        return np.asarray(np.hstack([columns, self._is_known(inputs)]).clip(-1e9, 1e9))


def _falling_with_time(model: Difficulty, x: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Marks the columns that follow the time, if by them the latest rows, and so all new ones, are easier than most.

    Later folds err less only because they have trained on more rows.
    """
    if times is None or not len(model.columns):
        return np.zeros(x.shape[1], bool)
    in_order = x[times.argsort(kind="stable")]
    follows = (np.diff(in_order, axis=0) >= 0).all(0)
    now = model(in_order * follows, np.zeros(len(x), int))
    return np.asarray(follows & (now[-1] < now.mean()))


def _folds(shuffled: Split) -> np.ndarray:
    """Gives each row a fold. Rows of one cluster or period stay together, since their errors are alike."""
    rows = np.arange(len(shuffled))
    if shuffled.times is not None:
        return np.searchsorted(np.sort(shuffled.times), shuffled.times) * FOLDS // len(rows)
    if shuffled.clusters is not None:
        rows = np.where(shuffled.clusters < 0, rows, np.unique(shuffled.clusters, return_inverse=True)[1])
    return rows % FOLDS


def _quantiles(scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Sorts the scores, and gives each the share of new rows that it covers on average.

    For the i-th of n that is i / (n + 1). With weights, the share is of the new rows' weight.
    """
    order, rows = scores.argsort(), effective_rows(weights)
    worth = weights[order] * rows / weights.sum()
    levels = (worth.cumsum() - worth / 2 + 0.5) / (rows + 1)
    evenly = np.searchsorted(levels, np.linspace(0, levels[-1], KEPT_SCORES))
    largest = len(scores) - np.geomspace(1, len(scores), KEPT_SCORES).round().astype(int)
    kept = np.union1d(evenly, largest)
    return {"rows": np.array(rows), "levels": levels[kept], "scores": scores[order][kept]}


def _require_enough_rows(name: str, rows: float, coverage: float) -> None:
    """Refuses a coverage above n / (n + 1), which is what the largest of n scores covers."""
    needed = math.ceil(coverage / (1 - coverage) - 1e-6)
    if rows + 1e-6 < needed:
        highest = math.floor(rows / (rows + 1) * 10_000) / 10_000
        raise PolytaskError(
            f"coverage={coverage} needs {needed:,} held-out rows, and the model has the errors of "
            f"{count(int(rows), 'row')} for {name!r}. Ask for at most {highest}, "
            "or train again with a higher data.split.val or with folds=5."
        )
