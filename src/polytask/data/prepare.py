"""The table pipeline: read, label, split, fit on the training rows, encode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.schema import Schema, Task
from polytask.data.cells import categories, renumber
from polytask.data.continuing import Base, joined_tasks
from polytask.data.dataset import Dataset, Split
from polytask.data.features import fit_features
from polytask.data.labels import follow_funnels, infer_task, label_values
from polytask.data.leaks import warn_of_leaks
from polytask.data.pool import Pool
from polytask.data.portable import fold
from polytask.data.reading.database import database
from polytask.data.reading.table import find_column
from polytask.data.roles import assign_roles
from polytask.data.spec import TableSpec
from polytask.data.splits import TEST, TRAIN, VAL, split_rows, strata
from polytask.data.transform import RowEncoder, Transform, read_column
from polytask.data.weights import training_weights

MAX_TASKS = 10_000
UNUSED = -1  # the split of a row that belongs to no task


def prepare(
    spec: TableSpec, frames: Mapping[str, Any] | None = None, *, train_on_val: bool = False, base: Base | None = None
) -> Dataset:
    """With `train_on_val`, the validation rows join the training rows and the test rows stay as they are.

    With `base`, the rows are for a model that exists, and only what is new to it is fitted.
    """
    with database() as db:
        pool = Pool(db, spec, frames or {})
        tasks = joined_tasks(base, spec, pool) if base else spec.all_tasks
        known = {target.name: target for target in base.schema.targets} if base else {}
        cells = [pool.label_cells(task) for task in tasks]
        targets = [known.get(task.name) or infer_task(task, each) for task, each in zip(tasks, cells, strict=True)]
        values = np.stack([label_values(task, each) for task, each in zip(targets, cells, strict=True)], 1)
        follow_funnels(targets, Schema(targets=tuple(targets)).chains, values)

        groups, group = _groups(pool, spec)
        split = split_rows(spec.split, pool.origin, _split_keys(pool, spec, targets, values, group))
        if groups:
            trains = (split == TRAIN) & ~np.isnan(values).all(1)
            groups, group = _trained_groups(spec, groups, group, trains, base.schema.groups if base else ())
            split[group < 0] = UNUSED
        if train_on_val:
            split[split == VAL] = TRAIN
        training = values[split == TRAIN]
        targets = [known.get(t.name) or _scaled(t, column) for t, column in zip(targets, training.T, strict=True)]
        weights = [
            training_weights(task, target, column, pool.weights(task)[split == TRAIN])
            for task, target, column in zip(tasks, targets, training.T, strict=True)
        ]
        users = categories(pool.cells(spec.group, "categorical", "data.group"))[1] if spec.group else None
        transform, left_out, query = (
            _as_before(pool, base.transform) if base else _fit_inputs(pool, spec, split == TRAIN)
        )
        labels = tuple(task.model_copy(update={"path": ()}) for task in tasks)
        transform = transform.model_copy(update={"labels": labels, "gauc_column": spec.group})
        schema = transform.schema_for(targets, groups)
        inputs = _encode(pool, encoder := RowEncoder(transform), transform.chunk_rows, query, split, group)
        if base:
            encoder.report()

    def part(which: int, cell_weights: np.ndarray | None = None) -> Split:
        rows = split == which
        own_users = None if users is None else users[rows]
        return Split.of(schema, inputs[which], values[rows], pool.ids()[rows], own_users, cell_weights)

    dataset = Dataset(schema, transform, part(TRAIN, np.stack(weights, 1)), part(VAL), part(TEST), left_out)
    warn_of_leaks(schema, transform, dataset.train.rows)
    return dataset


def _groups(pool: Pool, spec: TableSpec) -> tuple[list[str], np.ndarray]:
    groups: list[str] = []
    group = np.zeros(len(pool.origin), np.int64)
    if spec.task_column:
        groups, group = categories(pool.cells(spec.task_column, "categorical", "data.task_column"))
        if not groups:
            raise PolytaskError(f"The task column {spec.task_column!r} is empty. Name another in data.task_column.")
    if (tasks := max(len(groups), 1) * len(spec.all_tasks)) > MAX_TASKS:
        raise PolytaskError(f"That makes {tasks:,} tasks; the limit is {MAX_TASKS:,}. Use a coarser data.task_column.")
    return groups, group


def _trained_groups(
    spec: TableSpec, groups: list[str], group: np.ndarray, trains: np.ndarray, known: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """Keep the `known` groups, and after them those that have a labelled training row."""
    trained = np.unique(group[trains & (group >= 0)])
    kept = [*known, *(groups[index] for index in trained[renumber(groups, trained, known) < 0])]
    position = renumber(groups, group, kept)
    if lost := int((position < 0).sum()):
        names = [groups[index] if index >= 0 else "(empty)" for index in np.unique(group[position < 0])]
        warn(f"Left out {count(lost, 'row')} whose {spec.task_column!r} has no training labels: {listing(names, 8)}.")
    return kept, position


def _split_keys(
    pool: Pool, spec: TableSpec, targets: Sequence[Task], values: np.ndarray, group: np.ndarray
) -> np.ndarray:
    name, key = spec.split.column, "data.split.column"
    if name is None:
        return strata(targets, values, group)
    if spec.split.by == "group":
        keys = categories(pool.cells(name, "categorical", key))[1]
        return np.where(keys < 0, -1 - np.arange(len(keys)), keys)  # a row with no group is a group of its own
    role = pool.training[0].role(find_column(pool.training[:1], name, key))
    times = pool.cells(name, "date", key, "epoch({})") if role == "date" else pool.cells(name, "numeric", key)
    if times.null_count:
        raise PolytaskError(f"Column {name!r} has no time in {count(times.null_count, 'row')}. Fill or remove them.")
    return np.asarray(times.to_numpy())


def _scaled(target: Task, training: np.ndarray) -> Task:
    seen = training[~np.isnan(training)]
    if not len(seen) or seen.min() == seen.max():
        raise PolytaskError(
            f"The label of {target.name!r} has {'only one value' if len(seen) else 'no values'} in the training rows: "
            "nothing to learn. Check its `where` and the split, or remove the task."
        )
    if target.kind != "regression":
        return target
    if np.abs(seen).max() > 1e150:
        raise PolytaskError(f"The label of {target.name!r} has numbers past 1e150. Empty those cells.")
    return target.model_copy(update={"mean": float(seen.mean()), "scale": float(seen.std())})


def _fit_inputs(pool: Pool, spec: TableSpec, trains: np.ndarray) -> tuple[Transform, dict[str, str], str]:
    """The transform, the columns that it leaves out, and the query for every row's features."""
    db = pool.db
    columns, left_out = assign_roles(pool.training, spec)
    conventions = pool.training[0].conventions()
    selects = []
    for table in (source.table for source in pool.sources):
        table.usual = conventions
        cells = [f"{read_column(table, c.name, c.role)} AS x{index}" for index, c in enumerate(columns)]
        selects.append(f"SELECT {', '.join(cells or ['1'])} FROM {table.relation}")
    typed = db.create("TABLE", " UNION ALL ".join(selects))
    training = db.create(
        "TABLE", f"FROM {typed} POSITIONAL JOIN {db.register(pa.table({'trains': trains}))} WHERE trains"
    )
    features, useless = fit_features(db, training, columns, spec.min_count)
    db.execute(f"DROP TABLE {training}")
    left_out |= useless
    if not features:
        reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
        raise PolytaskError(
            f"No column is left to predict from: {reasons}. Add inputs, or force a role with data.numeric."
        )
    transform = Transform(features=tuple(features), labels=(), task_column=spec.task_column, conventions=conventions)
    for source in pool.sources:
        transform.require_columns(source.table)
    select = transform.select({column.name: f"x{index}" for index, column in enumerate(columns)})
    return transform, left_out, f"SELECT {select} FROM {typed}"


def _as_before(pool: Pool, transform: Transform) -> tuple[Transform, dict[str, str], str]:
    selects = []
    for table in (source.table for source in pool.sources):
        transform.require_columns(table)
        table.usual = transform.conventions
        cells = {name: read_column(table, name, role) for name, role in transform.columns.items()}
        selects.append(f"SELECT {transform.select(cells)} FROM {table.relation}")
    used = set(map(fold, transform.columns))
    others = [name for table in pool.training for name in table.names if fold(name) not in used]
    return transform, dict.fromkeys(others, "no input of the source model"), " UNION ALL ".join(selects)


def _encode(
    pool: Pool, encoder: RowEncoder, chunk_rows: int, query: str, split: np.ndarray, group: np.ndarray
) -> dict[int, Inputs]:
    parts: dict[int, list[Inputs]] = {TRAIN: [], VAL: [], TEST: []}
    start = 0
    for chunk in pool.db.chunks(query, chunk_rows):
        rows = slice(start, start := start + len(chunk))
        inputs = encoder(chunk, group[rows])
        for which, pieces in parts.items():
            pieces.append(inputs.take(torch.from_numpy(np.flatnonzero(split[rows] == which))))
    return {which: Inputs.concatenate(parts.pop(which)) for which in (TRAIN, VAL, TEST)}
