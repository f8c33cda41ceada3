"""Defines the role of a count's exposure, such as years insured. It multiplies the rate, and no model reads it."""

from typing import ClassVar

import numpy as np

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import FeatureEncoder


class ExposureEncoder(FeatureEncoder):
    def __call__(self, cells: np.ndarray) -> np.ndarray:
        self.problems["Empty exposure in {rows} ({columns}): predicted for one unit."] += int(np.isnan(cells).sum())
        self.problems["Negative exposure in {rows} ({columns}): predicted for none."] += int((cells < 0).sum())
        return np.asarray(cells.clip(-1e30, 1e30)[:, None])  # finite in float32


@ROLES.register("exposure")
class Exposure(Role):
    """Gives each task that names a column in `exposure` a feature of it, whose `part` is the task's name."""

    parts: ClassVar = {}
    cell_type = "number"
    input = "exposure"
    encoder = ExposureEncoder
    is_covariate = False
