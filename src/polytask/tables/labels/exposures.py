"""The columns that tasks name as their `exposure`."""

from collections.abc import Callable, Sequence

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.io.table import Table, find_column
from polytask.tasks.base import Task


def exposure_features(tables: Sequence[Table], targets: Sequence[Task]) -> list[Feature]:
    features = []
    for target in targets:
        if target.exposure_column is not None:
            name = find_column(tables, target.exposure_column, f"`exposure` of task {target.name!r}")
            optional = not all(name in table for table in tables)
            features.append(
                Feature(column=name, role="exposure", part=target.name, input="exposure", optional=optional)
            )
    return features


def check_exposures(schema: Schema, rows: Split, where: Callable[[int], str]) -> None:
    """A labelled row needs an exposure above 0, or one of 0 and no count. `where` names one of the rows."""
    for target, column in schema.exposures.items():
        exposures, counts = rows.rows.inputs["exposure"][:, column].numpy(), rows.values[:, target]
        is_sound = np.isnan(counts) | (exposures > 0) | ((exposures == 0) & (counts == 0))
        for row in np.flatnonzero(~is_sound)[:1]:
            name = schema.inputs["exposure"][column].column
            found = "no exposure" if np.isnan(exposures[row]) else f"the exposure {exposures[row]:g}"
            raise PolytaskError(
                f"Task {schema.targets[target].name!r} has the count {counts[row]:g} and {found} in {where(row)}. "
                f"Mend column {name!r}, or leave such rows out: where: {name} > 0."
            )
