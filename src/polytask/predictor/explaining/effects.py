"""Finds the columns that move each target's predictions most, and their partial dependence (Friedman 2001).

It is cheap enough for every report: a sample of rows is predicted once for each column, with that column shuffled, and
then at a few values of the leading ones. A date's parts count as columns of their own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytask.columns.base import role_named
from polytask.core.batch import ALWAYS_PRESENT, Inputs
from polytask.core.features import Feature
from polytask.core.seeds import generator
from polytask.predictor.table_model import TableModel
from polytask.trained.model import predictions_for

NUMBERS, SLOTS, _ = ALWAYS_PRESENT  # the inputs that have values to try
LEADING = 3  # columns for each target
PREDICTED_ROWS, FEWEST_ROWS, MOST_ROWS = 12_000, 8, 300  # in each of the two steps, and for one column or value
CELLS_AT_ONCE = 4_000_000
QUANTILES = np.linspace(0.05, 0.95, 9)
CATEGORIES = 5  # the commonest


@dataclass(frozen=True)
class Effect:
    column: str
    output: str  # what follows the target's name, for the one of its columns that moves most
    size: float  # the mean change when the column is shuffled
    names: Sequence[str] = ()  # of the values that were tried. Texts, lists and pictures have none
    places: Sequence[float] | None = None  # of those that are numbers
    means: Sequence[float] = ()  # of the predictions, at each value


def effects_of(model: TableModel, rows: Inputs) -> dict[str, list[Effect]]:
    """Returns each target's leading effects. Where its tasks differ in units, they are in each one's deviations."""
    schema, random = model.schema, generator("effects")
    features = [feature for own in schema.covariates.values() for feature in own]
    firsts = list({(each.column, each.part): each for each in reversed(features) if not each.stretch}.values())[::-1]
    rows = rows.take(torch.randperm(rows.rows, generator=random)[:5000])

    sample = _sample(rows, len(firsts))
    shuffled = sample.take(torch.arange(sample.rows).roll(1))
    changed = _predicted(model, sample, [(None, sample), *((feature, shuffled) for feature in firsts)])
    sizes = np.abs(changed[1:] - changed[0]).mean(1)

    leading = {}
    for target, start in zip(schema.targets, schema.offsets, strict=False):
        own = sizes[:, start : start + len(target.main_columns)]
        leading[target.name] = [(at, own[at].argmax()) for at in np.argsort(-own.max(1))[:LEADING] if own[at].any()]
    grids = {at: _grid(model, rows, firsts[at]) for pairs in leading.values() for at, _ in pairs}
    tried = [(at, donor) for at, (donors, _, _) in grids.items() for donor in donors]
    sample = _sample(rows, len(tried))
    changes = [(firsts[at], rows.take(torch.full((sample.rows,), donor))) for at, donor in tried]
    means = dict(zip(tried, _predicted(model, sample, changes).mean(1), strict=True)) if tried else {}

    def effect(position: int, at: int, output: int) -> Effect:
        target, column, (donors, names, places) = schema.targets[position], schema.offsets[position] + output, grids[at]
        curve = np.array([means[at, donor][column] for donor in donors])
        curve = curve if target.name in schema.scales else target.in_units(curve)
        suffix = target.main_columns[output] if len(target.main_columns) > 1 else ""
        return Effect(firsts[at].title, suffix, sizes[at, column], names, places, curve.tolist())

    return {name: [effect(at, *pair) for pair in pairs] for at, (name, pairs) in enumerate(leading.items())}


def _sample(rows: Inputs, times: int) -> Inputs:
    return rows.take(slice(min(max(PREDICTED_ROWS // max(times, 1), FEWEST_ROWS), MOST_ROWS)))


def _grid(model: TableModel, rows: Inputs, feature: Feature) -> tuple[list[int], list[str], list[float] | None]:
    """Picks the rows whose values are tried, and returns them with those values' names and, for numbers, places."""
    cells = rows[feature.input][:, model.schema.position(feature).start].numpy()
    if feature.input == NUMBERS and len(known := np.flatnonzero(~np.isnan(cells))):
        in_order = known[cells[known].argsort()]
        spread = in_order[(QUANTILES * (len(known) - 1)).round().astype(int)]
        spread = spread if np.ptp(cells[spread]) else in_order[[0, -1]]
        donors = spread[np.unique(cells[spread], return_index=True)[1]]
        decimals = 5 - math.ceil(math.log10(feature.scale))  # the rest is float32's rounding
        places = ((cells[donors].astype(float) * feature.scale + feature.center).round(decimals) + 0).tolist()
        return donors.tolist(), [role_named(feature.role).as_text(feature, place) for place in places], places
    if feature.input == SLOTS:
        slots, donors, counts = np.unique(cells, return_index=True, return_counts=True)
        common = [at for at in np.argsort(-counts, kind="stable") if 0 < slots[at] <= len(feature.categories)]
        by_name = {feature.categories[slots[at] - 1] or "(empty)": int(donors[at]) for at in common[:CATEGORIES]}
        names = sorted(by_name, key=lambda name: name.zfill(20) if name.isdigit() else name)
        return [by_name[name] for name in names], names, None
    return [], [], None


def _predicted(model: TableModel, rows: Inputs, changes: Sequence[tuple[Feature | None, Inputs]]) -> np.ndarray:
    """Predicts [changes, N, O]. In each change, the rows have one feature of other rows, in all its versions."""
    schema, found = model.schema, []
    parts = {
        name: np.array([f"{each.part}:{each.column}" for each in own for _ in range(each.width)])
        for name, own in schema.covariates.items()
    }

    def changed(feature: Feature | None, others: Inputs) -> Inputs:
        if feature is None:
            return rows
        is_own: Tensor = torch.from_numpy(parts[feature.input] == f"{feature.part}:{feature.column}")
        return rows.replace(**{feature.input: others[feature.input].where(is_own, rows[feature.input])})

    size = max(CELLS_AT_ONCE // (rows.rows * sum(schema.widths.values())), 1)
    for start in range(0, len(changes), size):
        found.append(
            predictions_for(model, Inputs.concatenate([changed(*one) for one in changes[start : start + size]]))
        )
    predictions = np.concatenate(found).reshape(len(changes), rows.rows, -1)
    means, scales = schema.scales_of_rows(rows.group)
    for at, target in enumerate(schema.targets):
        if target.name in schema.scales:
            own = slice(*schema.offsets[at : at + 2])
            predictions[:, :, own] = (predictions[:, :, own] - means[:, at, None]) / scales[:, at, None]
    return predictions
