"""The table pipeline: read, label, split, fit on the training rows, encode. No step holds more than a block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from polytask.columns.base import role_named
from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, listing
from polytask.data.cells import categories
from polytask.data.continuing import Base, joined_tasks
from polytask.data.dataset import Dataset, Split
from polytask.data.inputs.features import extend_features, fit_features, fit_pixels
from polytask.data.inputs.roles import assign_roles
from polytask.data.inputs.transform import RowEncoder, Transform, select_columns
from polytask.data.io.database import Database, database
from polytask.data.labels.leaks import warn_of_leaks
from polytask.data.labels.settling import Tasks, settle_tasks
from polytask.data.labels.table import LabelTable
from polytask.data.pool import Pool
from polytask.data.spec import TableSpec
from polytask.data.splits import TARGET, TEST, TRAIN, VAL
from polytask.data.storage.fingerprint import Fingerprint
from polytask.data.storage.shards import ShardWriter, row_bytes
from polytask.data.suspects import warn_of_suspects
from polytask.schema import Schema

MEMORY_SHARE = 0.2  # training rows that would take more of the machine's memory are streamed


def prepare(
    spec: TableSpec,
    frames: Mapping[str, Any] | None = None,
    *,
    train_on_val: bool = False,
    base: Base | None = None,
    shard_folder: Path | None = None,
) -> Dataset:
    """With `train_on_val`, the validation rows join the training rows and the test rows stay as they are.

    With `base`, the rows are for a model that exists, and only what is new to it is fitted.
    With `shard_folder`, the training rows go there if they are to be streamed.
    """
    with database(frugal=bool(spec.streaming)) as db:
        pool = Pool(db, spec, frames or {}, base.transform.conventions if base else None)
        specs = joined_tasks(base, spec, pool) if base else spec.all_tasks
        known = base.schema if base and base.keeps_tasks else Schema(targets=())
        table = LabelTable(pool, spec, specs)
        tasks = settle_tasks(table, spec, specs, pool.origin, known, train_on_val)
        values = {each.name: f"y{at}" for at, each in enumerate(tasks.targets) if not each.classes}
        warn_of_suspects(db, table.relation, values, "the label", pool.where)
        if base:
            before = base.transform.model_copy(
                update={"task_column": spec.task_column, "conventions": pool.conventions}
            )
            transform, left_out, query = _as_before(pool, before)
            if not base.keeps_tasks:
                with _training_rows(db, f"({query})", tasks.split) as training:
                    features = extend_features(db, training, transform.features, spec)
                transform = transform.model_copy(update={"features": tuple(features)})
        else:
            transform, left_out, query = _fit_inputs(pool, spec, tasks.split)
        labels = tuple(each.model_copy(update={"path": ()}) for each in specs)
        transform = transform.model_copy(update={"labels": labels, "gauc_column": spec.group})
        schema = transform.schema_for(tasks.targets, tasks.groups)

        rows = int(np.count_nonzero(tasks.split == TRAIN))
        streams = (
            rows * row_bytes(schema) > MEMORY_SHARE * db.machine_memory if spec.streaming is None else spec.streaming
        )
        writer = ShardWriter(shard_folder, schema, rows) if streams and shard_folder else None
        encoder, fingerprint = RowEncoder(transform), Fingerprint(schema, transform, spec.format1)
        pieces: dict[int, list[Split]] = {TRAIN: [], VAL: [], TEST: [], TARGET: []}
        users: dict[int, list[pa.Array]] = {VAL: [], TEST: []}
        for part, piece, cells in _encoded(pool, table, tasks, schema, encoder, query):
            fingerprint.add(part, piece)
            if writer and part == TRAIN:
                writer.add(piece.rows)
            else:
                pieces[part].append(piece)
            if spec.group and part in users:
                users[part].append(cells["user"])
        if base:
            encoder.report()

    shards = writer.finish() if writer else None
    train = Split.in_training(schema, shards.read(0)) if shards else Split.concatenate(pieces.pop(TRAIN))
    val, test = (
        Split.concatenate(pieces.pop(part), categories(pa.chunked_array(cells))[1] if cells else None)
        for part, cells in users.items()
    )
    warn_of_leaks(schema, train.rows)
    target = Inputs.concatenate([piece.rows.inputs for piece in pieces[TARGET]])
    digest = fingerprint.digest(bool(shards))
    return Dataset(schema, transform, train, val, test, left_out, digest, shards, target if target.rows else None)


def _encoded(
    pool: Pool, table: LabelTable, tasks: Tasks, schema: Schema, encoder: RowEncoder, query: str
) -> Iterator[tuple[int, Split, pa.RecordBatch]]:
    """For each block and split: its rows, and their cells in the label table."""
    size = min(encoder.chunk_rows, table.block_rows)
    for block, chunk in zip(table.blocks(tasks.targets, tasks.groups, size), pool.db.chunks(query, size), strict=True):
        assert len(chunk) == len(block.values), "labels and inputs meet by position"
        weights = np.stack(
            [weigh(block.values[:, at], block.weights(at)) for at, weigh in enumerate(tasks.weighers)], 1
        )
        if table.format1:
            weights[tasks.split[block.rows] != TRAIN] = 1
        whole = Split.of(schema, encoder(chunk, block.group), block.values, pool.ids(block.rows), None, weights)
        for part in (TRAIN, VAL, TEST, TARGET):
            chosen = np.flatnonzero(tasks.split[block.rows] == part)
            yield part, whole.take(torch.from_numpy(chosen)), block.cells.take(chosen[: 0 if part == TRAIN else None])


def _fit_inputs(pool: Pool, spec: TableSpec, split: np.ndarray) -> tuple[Transform, dict[str, str], str]:
    """The transform, the columns that it leaves out, and the query for every row's typed columns."""
    db = pool.db
    columns, left_out = assign_roles(pool.training, spec)
    roles = {column.name: column.role for column in columns}
    selects = [f"SELECT {select_columns(each.table, roles) or 1} FROM {each.table.relation}" for each in pool.sources]
    typed = db.create("TABLE", " UNION ALL ".join(selects))
    with _training_rows(db, typed, split) as training:
        features, useless = (fit_pixels if spec.image else fit_features)(db, training, columns, spec)
    left_out |= useless
    cells = {name: f"x{index}" for index, name in enumerate(roles) if name not in useless}
    numbers = {name: cell for name, cell in cells.items() if role_named(roles[name]).cell_type == "number"}
    if not spec.image:
        warn_of_suspects(db, typed, numbers, "column", pool.where)
    if not features:
        reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
        raise PolytaskError(
            f"No column is left to predict from: {reasons}. Add inputs, or force a role with data.numeric."
        )
    transform = Transform(
        features=tuple(features),
        labels=(),
        task_column=spec.task_column,
        conventions=pool.conventions,
        image=spec.image,
    )
    for source in pool.sources:
        transform.require_columns(source.table)
    return transform, left_out, f"SELECT {', '.join(cells.values())} FROM {typed}"


@contextmanager
def _training_rows(db: Database, relation: str, split: np.ndarray) -> Iterator[str]:
    trains = db.register(pa.table({"trains": split == TRAIN}))
    table = db.create("TABLE", f"FROM {relation} POSITIONAL JOIN {trains} WHERE trains")
    yield table
    db.execute(f"DROP TABLE {table}")


def _as_before(pool: Pool, transform: Transform) -> tuple[Transform, dict[str, str], str]:
    selects = []
    for table in (source.table for source in pool.sources):
        transform.require_columns(table)
        selects.append(f"SELECT {select_columns(table, transform.columns)} FROM {table.relation}")
    used = set(map(pool.conventions.key, transform.columns))
    others = [name for table in pool.training for name in table.names if pool.conventions.key(name) not in used]
    return transform, dict.fromkeys(others, "no input of the source model"), " UNION ALL ".join(selects)
