"""The table pipeline: read, label, split, fit on the training rows, encode. No step holds more than a block."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import Inputs
from polytask.rows.dataset import Split
from polytask.rows.shards import ShardWriter, row_bytes
from polytask.schema import Schema
from polytask.tables.continuing import Base, joined_tasks
from polytask.tables.copies import Copies, find_copies
from polytask.tables.dataset import TableDataset, with_keys
from polytask.tables.inputs.fitting import TypedInputs, fit_inputs, inherit_inputs, type_inputs
from polytask.tables.inputs.side_tables import tables_to_keep
from polytask.tables.inputs.transform import RowEncoder
from polytask.tables.io.database import database
from polytask.tables.labels.exposures import check_exposures, exposure_features
from polytask.tables.labels.leaks import warn_of_leaks
from polytask.tables.labels.settling import Tasks, infer_targets, settle_tasks
from polytask.tables.labels.table import LabelTable
from polytask.tables.leakage.checks import check_leakage
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tables.splits import TARGET, TEST, TRAIN, VAL, held_out_shares
from polytask.tables.storage.fingerprint import Fingerprint
from polytask.tables.suspects import warn_of_suspects

MEMORY_SHARE = 0.2  # training rows that would take more of the machine's memory are streamed
MANY_COPIES = 0.05  # of the rows, from which intervals count a row and its copies as one draw
KEYS = ("user", "key")  # the columns of the label table that say which rows belong together


def prepare(
    spec: TableSpec,
    frames: Mapping[str, Any] | None = None,
    *,
    train_on_val: bool = False,
    base: Base | None = None,
    shard_folder: Path | None = None,
    device: str = "auto",
) -> TableDataset:
    """With `train_on_val`, the validation rows join the training rows and the test rows stay as they are.

    With `base`, the rows are for a model that exists, and only what is new to it is fitted.
    With `shard_folder`, the training rows go there if they are to be streamed. Frozen backbones compute on `device`.
    """
    with database(frugal=bool(spec.streaming)) as db:
        inherited = (base.transform.conventions, base.transform.joins) if base else (None, ())
        sources = Sources(db, spec, frames or {}, *inherited)

        task_specs = joined_tasks(base, spec, sources) if base else spec.all_tasks
        known = base.schema if base and base.keeps_tasks else Schema(targets=())
        labels = LabelTable(sources, spec, task_specs)
        targets, resembled = infer_targets(labels, spec, task_specs, known)
        exposures = exposure_features(sources.training, targets[len(known.targets) :])
        typed = type_inputs(sources, spec, exposures, base)
        copies = _copies(sources, spec, typed, labels)
        tasks = settle_tasks(labels, spec, task_specs, targets, sources.origin, copies, known, train_on_val)
        numbers = {task.name: f"y{at}" for at, task in enumerate(tasks.targets) if not task.classes}
        warn_of_suspects(db, labels.relation, numbers, "the label", sources.where)

        if base:
            inputs = inherit_inputs(sources, spec, tasks.split, exposures, base)
        else:
            inputs = fit_inputs(sources, spec, tasks.split, exposures, typed)
        id_column, unseen_ids = check_leakage(sources, spec, labels, tasks)
        stored_specs = tuple(each.model_copy(update={"path": ()}) for each in task_specs)
        for_scoring = {"gauc_column": spec.group, "split_by": spec.split.by, "split_column": spec.split.column}
        transform = inputs.transform.model_copy(update={"labels": stored_specs, **for_scoring})
        transform = transform.model_copy(update={"joins": tables_to_keep(sources, transform)})
        ranking = {"top_k": spec.top_k if spec.group else 0, "ranks_negatives": spec.rules.ranks_negatives}
        targets = [target.model_copy(update=ranking) for target in tasks.targets]
        schema = transform.schema_for(targets, tasks.groups).replace(scales=tasks.scales)

        training_rows = int(np.count_nonzero(tasks.split == TRAIN))
        is_large = training_rows * row_bytes(schema) > MEMORY_SHARE * db.machine_memory
        streams = is_large if spec.streaming is None else spec.streaming
        writer = ShardWriter(shard_folder, schema, training_rows) if streams and shard_folder else None
        encoder = RowEncoder(transform.on(device), sources.where)
        by_cells = encoder.backbone_encoders if spec.rules.fingerprints_backbone_cells else []
        fingerprint = Fingerprint(schema, transform, spec.rules.fingerprints_scales, by_cells)
        pieces: dict[int, list[Split]] = {TRAIN: [], VAL: [], TEST: [], TARGET: []}
        keys: dict[int, list[pa.RecordBatch]] = {VAL: [], TEST: []} | ({TRAIN: []} if spec.split.fold else {})
        as_groups = copies if len(copies.rows) > MANY_COPIES * labels.rows and not spec.group else None
        for part, piece, cells in _encoded(sources, labels, tasks, schema, encoder, inputs.query, as_groups):
            fingerprint.add(part, piece)
            if writer and part == TRAIN:
                writer.add(piece.rows)
            else:
                pieces[part].append(piece)
            if part in keys:
                keys[part].append(cells)
        if base:
            encoder.report()

    shards = writer.finish() if writer else None
    train = Split.in_training(schema, shards.read(0)) if shards else _joined(pieces.pop(TRAIN), keys.get(TRAIN), spec)
    val, test = (_joined(pieces.pop(part), keys[part], spec) for part in (VAL, TEST))
    if not (spec.split.fold and (spec.split.fold.number or base)):  # with folds, once for the whole table
        warn_of_leaks(schema, train.rows, id_column)
    target = Inputs.concatenate([piece.rows.inputs for piece in pieces[TARGET]])
    return TableDataset(
        schema,
        train,
        val,
        test,
        fingerprint=fingerprint.digest(bool(shards)),
        shards=shards,
        target=target if target.rows else None,
        rules=spec.rules,
        transform=transform,
        left_out=inputs.left_out,
        unseen_ids=unseen_ids,
        resembled=resembled,
    )


def _copies(sources: Sources, spec: TableSpec, typed: TypedInputs, labels: LabelTable) -> Copies:
    """In the training files. A split by group or time keeps copies together by itself."""
    cuts_at_random = spec.split.by == "random" and (spec.split.fold or any(held_out_shares(spec.split, sources.origin)))
    is_all_training = spec.split.val_from == "test" and not spec.split.fold
    if not (spec.rules.copies_stay_together and cuts_at_random and typed.roles) or is_all_training:
        return Copies()
    return find_copies(
        sources.db,
        f"{typed.relation} POSITIONAL JOIN {labels.relation}",
        inputs=typed.cells + ["task"] * bool(spec.task_column),
        labels=[f"y{at}" for at in range(len(labels.labels))],
        rows=sum(table.rows for table in sources.training),
    )


def _joined(pieces: list[Split], keys: list[pa.RecordBatch] | None, spec: TableSpec) -> Split:
    if keys is None:  # training rows need them only in a run with folds, which scores them
        return Split.concatenate(pieces)
    cells = pa.Table.from_batches(keys)
    user, key = (cells[name] if name in cells.column_names else None for name in KEYS)
    return with_keys(Split.concatenate(pieces), spec.split.by, user, key)


def _encoded(
    sources: Sources,
    table: LabelTable,
    tasks: Tasks,
    schema: Schema,
    encoder: RowEncoder,
    query: str,
    copies: Copies | None,
) -> Iterator[tuple[int, Split, pa.RecordBatch]]:
    """For each block and split: its rows, and their `KEYS`. A row and its `copies` get a key, as a group does."""
    size = min(encoder.chunk_rows, table.block_rows)
    for block, chunk in zip(
        table.blocks(tasks.targets, tasks.groups, size), sources.db.chunks(query, size), strict=True
    ):
        assert len(chunk) == len(block.values), "labels and inputs meet by position"
        weights = np.stack(
            [weigh(block.values[:, at], block.weights(at)) for at, weigh in enumerate(tasks.weighers)], 1
        )
        if not table.rules.weighs_held_out_rows:
            weights[tasks.split[block.rows] != TRAIN] = 1
        whole = Split.of(schema, encoder(chunk, block.group), block.values, sources.ids(block.rows), weights)
        check_exposures(schema, whole, block.where)
        keys = block.cells.select(["y0", *filter(block.cells.column_names.__contains__, KEYS)])
        if copies:
            keys = keys.append_column("key", pa.array(copies.originals_of(block.rows)).cast(pa.string()))
        for part in (TRAIN, VAL, TEST, TARGET):
            chosen = np.flatnonzero(tasks.split[block.rows] == part)
            yield part, whole.take(torch.from_numpy(chosen)), keys.take(chosen)
