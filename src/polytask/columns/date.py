"""Defines the role of dates and times, which give a trend and their place in the month, year, week and day."""

from typing import ClassVar

import numpy as np

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import Texts
from polytask.columns.fitting import Column
from polytask.core.features import Feature


def part_of_date(cells: np.ndarray, part: str) -> np.ndarray | Texts:
    missing = np.isnat(cells)
    if part == "trend":
        return np.where(missing, np.nan, cells.astype(np.int64) / 1e6 / 86400)  # days since 1970
    days = cells.astype("datetime64[D]")
    if part == "day":
        return np.where(missing, np.nan, (days - days.astype("datetime64[M]")).astype(np.int64) + 1)
    if part == "month":
        numbers = days.astype("datetime64[M]").astype(np.int64) % 12 + 1
    elif part == "weekday":
        numbers = (days.astype(np.int64) + 3) % 7 + 1  # 1 is Monday, and 1970 began on a Thursday
    else:
        numbers = cells.astype("datetime64[h]").astype(np.int64) % 24
    return Texts([*map(str, range(24)), None], np.where(missing, 24, numbers))


@ROLES.register("date")
class Date(Role):
    parts: ClassVar = {
        "trend": "numeric",
        "day": "numeric",
        "month": "categorical",
        "weekday": "categorical",
        "hour": "categorical",
    }
    cell_type = "time"
    split = staticmethod(part_of_date)
    example = ("1969-12-31 23:30:00", "2023-06-15 08:00:00", "2024-02-29 12:45:00")
    precedence = -2
    key = "dates"

    def recognises(self, column: Column) -> bool:
        return column.cell_type == "time"

    def as_text(self, feature: Feature, number: float) -> str:
        return str(np.datetime64(round(number), "D")) if feature.part == "trend" else super().as_text(feature, number)
