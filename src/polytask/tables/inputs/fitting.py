"""A run's transform: fitted on its training rows, or taken over from a model that exists."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.base import role_named
from polytask.core.errors import PolytaskError, listing
from polytask.core.features import Feature
from polytask.tables.continuing import Base
from polytask.tables.inputs.features import extend_features, fit_features, fit_pixels
from polytask.tables.inputs.roles import InputColumn, assign_roles, columns_of_tasks
from polytask.tables.inputs.transform import Transform, select_columns
from polytask.tables.io.database import Database
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tables.splits import TRAIN
from polytask.tables.suspects import warn_of_suspects


class FittedInputs(NamedTuple):
    transform: Transform
    left_out: dict[str, str]  # column: why it is not an input
    query: str  # for the transform's typed columns, in all rows


class TypedInputs(NamedTuple):
    relation: str  # has the columns of `roles` as x0, x1, ..., in all rows
    roles: dict[str, str]
    columns: Sequence[InputColumn] = ()  # those that are yet to be fitted
    left_out: Mapping[str, str] = {}

    @property
    def cells(self) -> list[str]:
        return [f"x{index}" for index in range(len(self.roles))]


def type_inputs(sources: Sources, spec: TableSpec, exposures: Sequence[Feature], base: Base | None) -> TypedInputs:
    """Gives each column its role, or the one that it has in `base`, and parses its cells."""
    exposure_roles = {feature.column: feature.role for feature in exposures}
    if base:
        roles = base.transform.idle_columns | base.transform.columns | exposure_roles
        return TypedInputs(f"({_select_all(sources, roles)})", roles)
    columns, left_out = assign_roles(sources.training, spec, exposure_roles)
    roles = {column.name: column.role for column in columns} | exposure_roles
    left_out = {name: reason for name, reason in left_out.items() if name not in exposure_roles}
    return TypedInputs(sources.db.create("TABLE", _select_all(sources, roles)), roles, columns, left_out)


def _select_all(sources: Sources, roles: Mapping[str, str]) -> str:
    tables = [source.table for source in sources.all]
    return " UNION ALL ".join(f"SELECT {select_columns(table, roles) or 1} FROM {table.relation}" for table in tables)


def fit_inputs(
    sources: Sources, spec: TableSpec, split: np.ndarray, exposures: Sequence[Feature], inputs: TypedInputs
) -> FittedInputs:
    """Fits each column's features on the rows that `split` marks for training."""
    db = sources.db
    typed, roles, columns, _ = inputs
    with _training_rows(db, typed, split) as training:
        features, useless = (fit_pixels if spec.image else fit_features)(db, training, columns, spec)
    left_out = {**inputs.left_out, **useless}
    cells = {name: f"x{index}" for index, name in enumerate(roles) if name not in useless}
    numbers = {name: cell for name, cell in cells.items() if role_named(roles[name]).cell_type == "number"}
    if not spec.image:
        warn_of_suspects(db, typed, numbers, "column", sources.where)
    if not any(role_named(feature.role).is_covariate for feature in features):
        reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
        raise PolytaskError(
            f"No column is left to predict from: {reasons}. Add inputs, or force a role with data.numeric."
        )
    transform = Transform(
        features=(*features, *exposures),
        labels=(),
        task_column=spec.task_column,
        conventions=sources.conventions,
        image=spec.image,
        idle_columns={name: roles[name] for name in useless},
    )
    for source in sources.all:
        transform.require_columns(source.table)
    return FittedInputs(transform, left_out, f"SELECT {', '.join(cells.values())} FROM {typed}")


def inherit_inputs(
    sources: Sources, spec: TableSpec, split: np.ndarray, exposures: Sequence[Feature], base: Base
) -> FittedInputs:
    """The inputs of `base`. Where it `grows`, its vocabularies gain the new categories."""
    changes = {"task_column": spec.task_column, "conventions": sources.conventions}
    transform = base.transform.model_copy(update=changes | {"features": _with_exposures(base, exposures)})
    for source in sources.all:
        transform.require_columns(source.table)
    query = _select_all(sources, transform.columns)
    if base.grows:
        with _training_rows(sources.db, f"({query})", split) as training:
            features = extend_features(sources.db, training, transform.features, spec)
        transform = transform.model_copy(update={"features": tuple(features)})
    used = set(map(sources.conventions.key, transform.columns))
    others = [name for table in sources.training for name in table.names if sources.conventions.key(name) not in used]
    of_tasks = columns_of_tasks(sources.training, spec)
    return FittedInputs(transform, {name: of_tasks.get(name, "no input of the source model") for name in others}, query)


def _with_exposures(base: Base, exposures: Sequence[Feature]) -> tuple[Feature, ...]:
    """The features of `base`, with the exposures of the tasks that are new, and without those of tasks that go."""
    covariates = set(map(base.transform.conventions.key, base.transform.covariates))
    for feature in (each for each in exposures if base.transform.conventions.key(each.column) in covariates):
        raise PolytaskError(
            f"The source model reads {feature.column!r} as an input, so it cannot be the exposure of {feature.part!r}. "
            "Train the source with that column in data.drop."
        )
    kept = [each for each in base.transform.features if base.keeps_tasks or role_named(each.role).is_covariate]
    return (*kept, *exposures)


@contextmanager
def _training_rows(db: Database, relation: str, split: np.ndarray) -> Iterator[str]:
    trains = db.register(pa.table({"trains": split == TRAIN}))
    table = db.create("TABLE", f"FROM {relation} POSITIONAL JOIN {trains} WHERE trains")
    yield table
    db.execute(f"DROP TABLE {table}")
