"""Defines the role of columns that sway a label and are known only in training, such as an item's position."""

from typing import Any, ClassVar

import numpy as np
import torch

from polytask.columns._vocabulary import VocabularyEncoder
from polytask.columns.base import ROLES, Role
from polytask.columns.categorical import Categorical
from polytask.columns.encoding import Texts
from polytask.columns.fitting import Column, FitOptions, TrainingValues
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature

MOST_VALUES = 2000


class BiasEncoder(VocabularyEncoder):
    def __call__(self, cells: Texts) -> np.ndarray:
        return np.asarray(np.fromiter(map(self.lookup.slot, cells.values), np.int32)[cells.positions, None])


@ROLES.register("bias")
class Bias(Role):
    """Takes each value as a category. Only the shallow term in `nn/bias.py` reads them."""

    parts: ClassVar = {"value": "bias"}
    key = input = "bias"
    dtype = torch.int32
    encoder = BiasEncoder
    is_covariate = False

    def fields_for(self, column: Column) -> dict[str, Any]:
        return {"optional": True}

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        if (distinct := values.totals()[0]) > MOST_VALUES:
            raise PolytaskError(
                f"Column {feature.column!r} is in data.bias and has {distinct:,} values; the limit is {MOST_VALUES:,}. "
                "Round it, or cap it."
            )
        return Categorical().fit(feature, values, options)
