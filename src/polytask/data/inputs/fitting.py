"""A run's transform: fitted on its training rows, or taken over from a model that exists."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.base import role_named
from polytask.core.errors import PolytaskError, listing
from polytask.data.continuing import Base
from polytask.data.inputs.features import extend_features, fit_features, fit_pixels
from polytask.data.inputs.roles import assign_roles
from polytask.data.inputs.transform import Transform, select_columns
from polytask.data.io.database import Database
from polytask.data.sources import Sources
from polytask.data.spec import TableSpec
from polytask.data.splits import TRAIN
from polytask.data.suspects import warn_of_suspects


class FittedInputs(NamedTuple):
    transform: Transform
    left_out: dict[str, str]  # column: why it is not an input
    query: str  # for the transform's typed columns, in all rows


def fit_inputs(sources: Sources, spec: TableSpec, split: np.ndarray) -> FittedInputs:
    """Gives each column its role, and fits its features on the rows that `split` marks for training."""
    db = sources.db
    columns, left_out = assign_roles(sources.training, spec)
    roles = {column.name: column.role for column in columns}
    selects = [f"SELECT {select_columns(each.table, roles) or 1} FROM {each.table.relation}" for each in sources.all]
    typed = db.create("TABLE", " UNION ALL ".join(selects))
    with _training_rows(db, typed, split) as training:
        features, useless = (fit_pixels if spec.image else fit_features)(db, training, columns, spec)
    left_out |= useless
    cells = {name: f"x{index}" for index, name in enumerate(roles) if name not in useless}
    numbers = {name: cell for name, cell in cells.items() if role_named(roles[name]).cell_type == "number"}
    if not spec.image:
        warn_of_suspects(db, typed, numbers, "column", sources.where)
    if not features:
        reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
        raise PolytaskError(
            f"No column is left to predict from: {reasons}. Add inputs, or force a role with data.numeric."
        )
    transform = Transform(
        features=tuple(features),
        labels=(),
        task_column=spec.task_column,
        conventions=sources.conventions,
        image=spec.image,
    )
    for source in sources.all:
        transform.require_columns(source.table)
    return FittedInputs(transform, left_out, f"SELECT {', '.join(cells.values())} FROM {typed}")


def inherit_inputs(sources: Sources, spec: TableSpec, split: np.ndarray, base: Base) -> FittedInputs:
    """The inputs of `base`. Where its tasks are replaced, its vocabularies also gain the new categories."""
    transform = base.transform.model_copy(update={"task_column": spec.task_column, "conventions": sources.conventions})
    selects = []
    for table in (source.table for source in sources.all):
        transform.require_columns(table)
        selects.append(f"SELECT {select_columns(table, transform.columns)} FROM {table.relation}")
    query = " UNION ALL ".join(selects)
    if not base.keeps_tasks:
        with _training_rows(sources.db, f"({query})", split) as training:
            features = extend_features(sources.db, training, transform.features, spec)
        transform = transform.model_copy(update={"features": tuple(features)})
    used = set(map(sources.conventions.key, transform.columns))
    others = [name for table in sources.training for name in table.names if sources.conventions.key(name) not in used]
    return FittedInputs(transform, dict.fromkeys(others, "no input of the source model"), query)


@contextmanager
def _training_rows(db: Database, relation: str, split: np.ndarray) -> Iterator[str]:
    trains = db.register(pa.table({"trains": split == TRAIN}))
    table = db.create("TABLE", f"FROM {relation} POSITIONAL JOIN {trains} WHERE trains")
    yield table
    db.execute(f"DROP TABLE {table}")
