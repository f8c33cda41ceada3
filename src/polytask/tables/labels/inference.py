"""The second step of `prepare`: reads the labels, and finds each target's kind and classes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.known import KNOWN
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.features import Feature
from polytask.core.rules import Rules
from polytask.core.settings import as_list, checked
from polytask.core.spellings import means_yes_and_no, warn_of_spellings
from polytask.core.text import BOUND, LIMIT_SIGNS, fold, numbers_among, truth, verbatim_key
from polytask.schema import Schema
from polytask.tables.cells import Counted, categories
from polytask.tables.continuing import Base
from polytask.tables.io.table import Table, find_column
from polytask.tables.labels.known import known_features
from polytask.tables.labels.reading import LabelCell, is_missing_label
from polytask.tables.labels.table import LabelTable
from polytask.tables.sources import Sources, label_columns
from polytask.tables.spec import TableSpec, TaskSpec
from polytask.tasks.base import Task, kind_named, kinds_by_precedence
from polytask.tasks.labels import Classes, LabelSummary, LabelType

MAX_CLASSES = 1_000
MAX_TASKS = 10_000


class Labels(NamedTuple):
    table: LabelTable
    targets: list[Task]  # the new ones still lack their scales
    groups: list[str]  # every value of the task column, also those that no training row has
    features: list[Feature]  # the new ones that tasks bring: exposures, and labels that may be known
    resembled: dict[str, list[str]]  # by target, the other kinds that its labels look like
    known: Schema  # the targets, groups and scales of a model that exists, which stay as they are


def infer_labels(sources: Sources) -> Labels:
    spec, base = sources.spec, sources.base
    known = base.schema if base and base.keeps_tasks else Schema(targets=())
    table = LabelTable(sources, _after_tasks_of(base, sources) if base else spec.all_tasks)
    old = {target.name: target for target in known.targets}
    targets, resembled, numbers_as_classes = [], {}, []
    for at, (task, source) in enumerate(zip(table.specs, table.labels, strict=True)):
        if (target := old.get(task.name)) is None:
            target, kinds = _infer_task(table, at, spec.rules)
            if kinds:
                resembled[task.name] = kinds
            if (
                task.kind is None
                and len(target.classes) > 2
                and (source.is_number or _are_numbers_or_bounds(target.classes))
            ):
                numbers_as_classes.append(task.name)
        targets.append(target.model_copy(update={"has_bounds": source.has_bounds and target.takes_bounds}))
    if names := numbers_as_classes:
        warn(
            f"The numbers of {listing(map(repr, names), 5)} are taken as classes. If they are not, set the kind "
            f"to count, ordinal or regression: data.tasks=[{{name: {names[0]}, kind: regression}}] in place of data.targets."
        )
    features = _exposures(sources.training, targets[len(known.targets) :])
    features += known_features(sources, table.specs, targets, known.inputs.get(KNOWN, ()))
    return Labels(table, targets, _groups(table, spec), features, resembled, known)


def _after_tasks_of(base: Base, sources: Sources) -> list[TaskSpec]:
    """Returns the model's targets, labelled where this run names them too, and then the new ones."""
    spec, old, key = sources.spec, base.transform, base.transform.conventions.key
    given = {task.name: task for task in spec.all_tasks}
    if base.keeps_tasks and key(spec.task_column or "") != key(old.task_column or ""):
        raise PolytaskError(f"The source model has data.task_column={old.task_column or 'null'}. Set the same.")
    tasks = [given.pop(task.name, task) for task in old.labels if base.keeps_tasks]
    inputs = {key(feature.column) for feature in old.features if feature.input != KNOWN}
    for task in given.values():
        columns = label_columns(sources.training, task)
        if leaked := [name for name in columns if key(name) in inputs]:
            raise PolytaskError(
                f"The source model reads {listing(map(repr, leaked))} as an input, so it cannot be the label of "
                f"{task.name!r}. Train the source with that column in data.drop."
            )
    if given and old.task_column and base.keeps_tasks:
        names = listing(task.name for task in old.labels)
        raise PolytaskError(f"With a task column, new tasks are its new values. Keep the source's targets: {names}.")
    return [*tasks, *given.values()]


def _exposures(tables: Sequence[Table], targets: Sequence[Task]) -> list[Feature]:
    features = []
    for target in targets:
        if target.exposure_column is not None:
            name = find_column(tables, target.exposure_column, f"`exposure` of task {target.name!r}")
            optional = not all(name in table for table in tables)
            features.append(
                Feature(column=name, role="exposure", part=target.name, input="exposure", optional=optional)
            )
    return features


def _groups(table: LabelTable, spec: TableSpec) -> list[str]:
    groups: list[str] = []
    if spec.task_column:
        counted = table.counted("task", spec.task_column)
        warn_of_spellings(spec.task_column, counted.values.to_pylist(), counted.key)
        if not (groups := categories(counted.values, counted.key, counted.counts)[0]):
            raise PolytaskError(f"The task column {spec.task_column!r} is empty. Name another in data.task_column.")
    if (tasks := max(len(groups), 1) * len(spec.all_tasks)) > MAX_TASKS:
        raise PolytaskError(
            f"That makes at least {tasks:,} tasks; the limit is {MAX_TASKS:,}. Use a coarser data.task_column."
        )
    return groups


def _infer_task(table: LabelTable, at: int, rules: Rules) -> tuple[Task, list[str]]:
    """Returns a target's task, without its scale, and if no kind is set the other kinds that its labels resemble."""
    spec, source, keeps_type = table.specs[at], table.labels[at], rules.keeps_label_types
    cells = table.counted(f"y{at}", spec.label)
    if rules.reads_bounds and not source.is_number and cells.key is not verbatim_key and (bound := _bound_among(cells)):
        raise PolytaskError(
            f"Task {spec.name!r} has the label {bound!r} in {table.where_is(f'y{at}', bound)}, and a class cannot be a "
            f"bound. Mend it or, for numbers, set its kind: data.tasks=[{{name: {spec.name}, kind: regression}}]."
        )
    own_settings = spec.model_extra or {}
    numbers, rows = _distinct_numbers(cells)
    order = tuple(map(str, as_list(own_settings.get("order")) or source.order))
    labels = LabelSummary(
        name=spec.name,
        label=spec.label,
        numbers=numbers,
        rows_of_numbers=rows,
        order=order,
        find_classes=lambda: _checked_classes(spec, cells, source._replace(order=order), keeps_type),
        positive="+" if spec.positive is None and _is_plus_or_minus(spec, cells, source) else spec.positive,
        has_class_weight=spec.class_weight is not None,
    )
    kinds = {
        name: kind
        for name, kind in kinds_by_precedence().items()
        if spec.kind or kind.takes_bounds or not source.has_bounds
    }
    kind = spec.kind or next((name for name, candidate in kinds.items() if candidate.recognises(labels)), [*kinds][-1])
    settings = {"name": spec.name, "kind": kind, "given": spec.given, **own_settings}
    task = checked(kinds[kind], settings | kinds[kind].fields_for(labels), f"data.tasks.{spec.name}")
    if task.defines("for_pairs"):
        task = task.for_pairs(*table.pairs(task, at))
    elif task.label_shape:
        raise PolytaskError(
            f"A label of the kind {kind} has the shape {list(task.label_shape)}, and a table's has one number. "
            f"Give {spec.name!r} another kind, or train it on a loader with MultiTaskModule.from_backbone."
        )
    return task, [] if spec.kind else [
        name for name, candidate in kinds.items() if name != kind and candidate.resembles(labels)
    ]


def _are_numbers_or_bounds(classes: Sequence[str]) -> bool:
    return any(map(BOUND.match, classes)) and all(numbers_among([name.lstrip(LIMIT_SIGNS)]) for name in classes)


def _bound_among(cells: Counted) -> str | None:
    """Finds a label such as <2 beside the class 1. One that covers no other, as >2 beside 1 and 2, is a class itself."""
    texts = [text for text in cells.values.to_pylist() if text]
    numbers = np.array(numbers_among(texts))
    for text in filter(BOUND.match, texts):
        limits, side = numbers_among([text.lstrip(LIMIT_SIGNS)]), 1 if {*text} & {*">≥"} else -1
        if limits and (side * (numbers - limits[0]) > 0).any():
            return str(text)
    return None


def _is_plus_or_minus(spec: TaskSpec, cells: Counted, source: LabelCell) -> bool:
    """Tells whether a task without a kind, or of a kind that has a positive class, has just those two labels."""
    if not source.signs or not (spec.kind is None or kind_named(spec.kind).is_event):
        return False
    labels = {text for text in cells.values.to_pylist() if text in source.signs or not is_missing_label(text)}
    return len(labels) == 2 and "+" in labels


def _distinct_numbers(cells: Counted) -> tuple[np.ndarray | None, np.ndarray]:
    """Returns the distinct labels, if they are numbers, and how many rows have each."""
    if cells.values.type != pa.float64():
        return None, np.empty(0, int)
    values = cells.values.to_numpy()
    numbers, positions = np.unique(values[~np.isnan(values)], return_inverse=True)
    return numbers, np.bincount(positions, cells.counts[~np.isnan(values)]).astype(int)


def _checked_classes(spec: TaskSpec, cells: Counted, source: LabelCell, keeps_type: bool) -> Classes:
    names, sizes = _classes(spec, cells, source, keeps_type)
    if len(names) < 2:
        found = f"only one value, {names[0]!r}" if names else "no values"
        fix = "Check it, or remove the task."
        if names and (
            markers := [text for text in cells.values.to_pylist() if isinstance(text, str) and is_missing_label(text)]
        ):
            fix = f"{markers[0]!r} is read as missing; data.verbatim=[{spec.label}] makes it a class."
        raise PolytaskError(f"The label of {spec.name!r} has {found}: nothing to learn. {fix}")
    if len(names) > MAX_CLASSES or (len(names) > 20 and len(names) > sizes.sum() / 2):
        raise PolytaskError(
            f"The label of {spec.name!r} has {len(names):,} classes in {sizes.sum():,} rows, such as {listing(names, 3)}. "
            f"The limit is {MAX_CLASSES:,}, with two rows each. Merge classes, or set `kind: regression` for numbers."
        )
    return Classes(names, sizes, (source.label_type or _type_of_texts(names)) if keeps_type else "text")


def _type_of_texts(classes: Sequence[str]) -> LabelType:
    """Returns the type that pandas gives such a column of a text file, unless that would change or merge its values."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
        return "integer"
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", name) for name in classes):
        return "float" if len(set(numbers_among(classes))) == len(classes) else "text"
    return "boolean" if {name.lower() for name in classes} == {"false", "true"} else "text"


def _markers_that_are_classes(spec: TaskSpec, cells: Counted, source: LabelCell) -> set[str]:
    """Finds the markers of a missing value that are classes, as NA is beside EU and APAC. Warns where unsure."""
    rows = dict(zip(cells.values.to_pylist(), cells.counts.tolist(), strict=True))
    markers = sorted(text for text in rows if text is not None and is_missing_label(text) and text not in source.signs)
    words = [text for text in rows if not is_missing_label(text)]
    if source.is_categorical or cells.key is verbatim_key:
        return set(markers)
    if source.order:  # which says what the classes are
        return {text for text in markers if fold(text) in map(fold, source.order)}
    if not markers or means_yes_and_no(words) or len(numbers_among(words)) == len(words):
        return set()
    among_codes = "NA" in markers and all(re.fullmatch(r"[A-Z][A-Z\d_-]{1,5}", word) for word in words)
    if among_codes:
        markers.remove("NA")
        warn(
            f"The label of {spec.name!r} has 'NA' in {count(rows['NA'], 'row')}, beside {listing(words, 3)}. "
            "Read as a class; if it means missing, set data.missing=[NA]."
        )
    if markers:
        warn(
            f"The label of {spec.name!r} has {listing(map(repr, markers), 3)} in "
            f"{count(sum(map(rows.__getitem__, markers)), 'row')}. Read as missing, so they do not train this task; "
            f"data.verbatim=[{spec.label}] makes every text a class."
        )
    return {"NA"} if among_codes else set()


def _classes(spec: TaskSpec, cells: Counted, source: LabelCell, keeps_type: bool) -> tuple[list[str], np.ndarray]:
    """Returns the classes, and how many rows each has."""
    cells = cells._replace(values=cells.values.cast(pa.string()))
    kept = {*source.signs, *_markers_that_are_classes(spec, cells, source)} if keeps_type else set()

    def key(text: str | None) -> str | None:
        return None if is_missing_label(text) and text not in kept else cells.key(text) or text

    names, codes = categories(cells.values, key, cells.counts)
    sizes = np.bincount(codes[codes >= 0], cells.counts[codes >= 0]).astype(int)
    truths = [truth(name) for name in names]
    if None in truths or (keeps_type and not (means_yes_and_no(names) and _is_spelt_loosely(names, cells))):
        warn_of_spellings(spec.label, [text for text in cells.values.to_pylist() if key(text)], cells.key)
        return names, sizes
    present = [value for value in (False, True) if value in truths]  # yes, Y and true are one class
    sizes = np.array([sizes[np.array(truths) == value].sum() for value in present])
    return [names[truths.index(value)] for value in present], sizes


def _is_spelt_loosely(names: Sequence[str], cells: Counted) -> bool:
    """Tells whether the names are spellings of yes and no, as 1 and 1.0 are. Codes such as 1 and 01 are not."""
    if cells.key is verbatim_key:
        return len(names) == 2
    return not any(re.fullmatch(r"0\d+", name) for name in names) or len(names) == 2
