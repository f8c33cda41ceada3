"""Defines the role of yes and no in any spelling, which become a category with two values."""

from typing import ClassVar

import numpy as np

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import Texts
from polytask.columns.fitting import Column


def as_category(cells: np.ndarray, part: str) -> Texts:
    return Texts(["false", "true", None], np.where(np.isnan(cells), 2, cells).astype(np.int64))


@ROLES.register("boolean")
class Boolean(Role):
    parts: ClassVar = {"value": "categorical"}
    cell_type = "flag"
    split = staticmethod(as_category)
    example = ("no", "yes")
    precedence = -3

    def recognises(self, column: Column) -> bool:
        return column.cell_type == "flag"
