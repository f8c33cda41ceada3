"""The fifth step of `prepare`, for inputs: fits the transform on the training rows, or takes over a model's."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from polytask.columns.base import input_owners, role_named
from polytask.columns.fitting import FitOptions, UselessFeatureError
from polytask.core.errors import PolytaskError, listing
from polytask.core.features import Feature
from polytask.tables.continuing import Base
from polytask.tables.inputs.roles import TypedInputs, columns_of_tasks, select_all
from polytask.tables.inputs.training_values import CountedValues, TrainingTable
from polytask.tables.io.expressions import columns_in
from polytask.tables.joins import KeptTable
from polytask.tables.labels.inference import Labels
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tables.suspects import warn_of_suspects
from polytask.tables.transform import Transform

VOCABULARY = ("categories", "buckets", "codes", "cased", "verbatim")  # the fields that give each category its slot


class FittedInputs(NamedTuple):
    transform: Transform
    left_out: dict[str, str]  # by column, why it is no input
    query: str  # selects the transform's typed columns, in all rows


def fit_inputs(sources: Sources, labels: Labels, inputs: TypedInputs, parts: np.ndarray) -> FittedInputs:
    spec = sources.spec
    if sources.base:
        fitted = _inherited(sources, sources.base, labels.features, parts)
    else:
        fitted = _fitted_anew(sources, inputs, labels.features, parts)
    for_scoring = {
        "labels": tuple(task.model_copy(update={"path": ()}) for task in labels.table.specs),
        "gauc_column": spec.group,
        "split_by": spec.split.by,
        "split_column": spec.split.column,
    }
    transform = fitted.transform.model_copy(update=for_scoring)
    return fitted._replace(transform=transform.model_copy(update={"joins": _tables_to_keep(sources, transform)}))


def _fitted_anew(sources: Sources, inputs: TypedInputs, brought: Sequence[Feature], parts: np.ndarray) -> FittedInputs:
    spec, roles = sources.spec, inputs.roles
    with closing(TrainingTable(sources.db, inputs.typed, parts)) as training:
        features, useless = (_fit_pixels if spec.image else _fit_features)(training, inputs, spec)
    left_out = {**inputs.left_out, **useless}
    cells = {name: cell for name, cell in inputs.cells.items() if name not in useless}
    if not spec.image:
        numbers = {
            name: cell
            for name, cell in inputs.cells_beside_labels.items()
            if name in cells and role_named(roles[name]).cell_type == "number"
        }
        warn_of_suspects(sources.db, inputs.typed, numbers, "column", sources.where)
    if not any(role_named(feature.role).is_covariate for feature in features):
        reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
        raise PolytaskError(
            f"No column is left to predict from: {reasons}. Add inputs, or force a role with data.numeric."
        )
    transform = Transform(
        features=(*features, *brought),
        labels=(),
        task_column=spec.task_column,
        conventions=sources.conventions,
        image=spec.image,
        idle_columns={name: roles[name] for name in useless},
    )
    for source in sources.all:
        transform.require_columns(source.table)
    return FittedInputs(transform, left_out, f"SELECT {', '.join(cells.values())} FROM {inputs.typed}")


def _fit_features(
    training: TrainingTable, inputs: TypedInputs, spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """Returns the fitted features, and for each column that gives none the reason."""
    owners, cells = input_owners(), inputs.cells
    forced = {column.name: column.forced for column in inputs.columns}
    reasons, further = {}, {}

    def fit(feature: Feature) -> Feature | None:
        options = _options(spec, forced[feature.column])
        with closing(CountedValues(training, cells[feature.column], feature)) as values:
            feature = role_named(feature.role).fit_for_backbone(feature, values, spec.rules)
            try:
                fitted = owners[feature.input].fit(feature, values, options)
            except UselessFeatureError as reason:
                reasons[feature.column] = str(reason)
                return None
            further[fitted.column, fitted.part] = owners[feature.input].further_features(fitted, values, options)
            return fitted

    features = _fit_in_turn([feature for column in inputs.columns for feature in column.unfitted_features()], fit)
    features = [feature for first in features for feature in (first, *further.get((first.column, first.part), ()))]
    used = {feature.column for feature in features}
    return features, {name: reason for name, reason in reasons.items() if name not in used}


def _options(spec: TableSpec, forced: bool = False) -> FitOptions:
    return FitOptions(forced, spec.min_count, spec.max_categories, spec.hash_buckets, spec.rules)


def _fit_in_turn(features: Sequence[Feature], fit: Callable[[Feature], Feature | None]) -> list[Feature]:
    """Fits each feature. One that is `like` a column goes on from that one's vocabulary, and both end with the same."""
    fitted = [None if feature.like else fit(feature) for feature in features]
    liked = {feature.like for feature in features}
    fullest = {feature.column: feature for feature in fitted if feature and feature.column in liked}
    for at, feature in enumerate(features):
        if feature.like and feature.like not in fullest:
            raise PolytaskError(
                f"The sequence {feature.column!r} is like {feature.like!r}, which has only one value in the training "
                "rows. Name the column of the items in `like`."
            )
        if feature.like and (found := fit(_with_vocabulary(feature, fullest[feature.like]))):
            fitted[at] = fullest[feature.like] = found
    return [_with_vocabulary(feature, fullest.get(feature.like or feature.column)) for feature in fitted if feature]


def _with_vocabulary(feature: Feature, source: Feature | None) -> Feature:
    return feature.replace(**{name: getattr(source, name) for name in VOCABULARY}) if source else feature


def _fit_pixels(training: TrainingTable, inputs: TypedInputs, spec: TableSpec) -> tuple[list[Feature], dict[str, str]]:
    """Keeps every pixel, constant ones too, and gives all one scale."""
    pixels = len(inputs.columns)
    if pixels != math.prod(spec.image):
        raise PolytaskError(
            f"data.image={list(spec.image)} has {math.prod(spec.image):,} pixels, and the table has {pixels:,} "
            "inputs. Put all other columns in data.drop."
        )
    peaks = training.db.row(f"SELECT max(abs(COLUMNS('^x'))) FROM {training.name}")[:pixels]
    scale = max(peak or 0 for peak in peaks) / 3 or 1.0
    return [Feature(column=column.name, role="numeric", input="numeric", scale=scale) for column in inputs.columns], {}


def _inherited(sources: Sources, base: Base, brought: Sequence[Feature], parts: np.ndarray) -> FittedInputs:
    """Takes the inputs of `base`, with the features that new tasks bring and without those of tasks that go."""
    spec, old, key = sources.spec, base.transform, sources.conventions.key
    covariates = set(map(key, old.covariates))
    if clash := next((exposure for exposure in brought if key(exposure.column) in covariates), None):
        raise PolytaskError(
            f"The source model reads {clash.column!r} as an input, so it cannot be the exposure of {clash.part!r}. "
            "Train the source with that column in data.drop."
        )
    kept = [feature for feature in old.features if base.keeps_tasks or role_named(feature.role).is_covariate]
    changes = {"task_column": spec.task_column, "conventions": sources.conventions, "features": (*kept, *brought)}
    transform = old.model_copy(update=changes)
    for source in sources.all:
        transform.require_columns(source.table)
    query = select_all(sources, transform.columns)
    if base.grows:
        with closing(TrainingTable(sources.db, f"({query})", parts)) as training:
            transform = _extended(transform, training, spec)
    used, of_tasks = set(map(key, transform.columns)), columns_of_tasks(sources.training, spec)
    others = [name for table in sources.training for name in table.names if key(name) not in used]
    return FittedInputs(transform, {name: of_tasks.get(name, "no input of the source model") for name in others}, query)


def _extended(transform: Transform, training: TrainingTable, spec: TableSpec) -> Transform:
    """Adds the new categories of `training`, whose x0, x1, ... are the transform's columns."""
    owners, cells = input_owners(), {name: f"x{at}" for at, name in enumerate(transform.columns)}

    def extend(feature: Feature) -> Feature:
        with closing(CountedValues(training, cells[feature.column], feature)) as values:
            return owners[feature.input].extend(feature, values, _options(spec))

    return transform.model_copy(update={"features": tuple(_fit_in_turn(transform.features, extend))})


def _tables_to_keep(sources: Sources, transform: Transform) -> tuple[KeptTable, ...]:
    """Returns the side tables with the columns that the model reads to predict or to score.

    A model that continues another has that one's tables in `transform`. Fresher ones take their place.
    """
    if not sources.sides and not transform.joins:
        return ()
    key = sources.conventions.key
    wanted = set(map(key, _used_columns(sources, transform)))
    for side in reversed(sources.sides):  # a key may come from an earlier table
        if wanted.intersection(map(key, side.columns)):
            wanted.add(key(side.key))
    if transform.joins:
        return tuple(table for old in transform.joins for table in _refreshed(old, sources, transform))
    wanted -= sources.own_columns
    tables = []
    for side in sources.sides:
        if names := [name for name in side.columns if key(name) in wanted]:
            tables.append(KeptTable.of(side, names, transform.columns))
            wanted -= set(map(key, names))
    return tuple(tables)


def _used_columns(sources: Sources, transform: Transform) -> Iterator[str]:
    yield from transform.columns
    yield from filter(None, [transform.task_column, transform.gauc_column, transform.split_column])
    for task in transform.labels:
        for text in filter(None, [*task.label_sources, task.where, task.weight]):
            yield text
            yield from columns_in(sources.db, text) or ()


def _refreshed(old: KeptTable, sources: Sources, transform: Transform) -> Iterator[KeptTable]:
    left = list(old.columns)
    for side in sources.sides:
        if names := [name for name in left if name in side.table]:
            yield KeptTable.of(side, names, transform.columns)
            left = [name for name in left if name not in names]
    if left:
        yield old.model_copy(update={"columns": tuple(left)})
