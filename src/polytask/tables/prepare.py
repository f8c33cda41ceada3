"""Turns a user's table into a data set: load, label, parse, split, fit, encode. No step holds more than a block."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import Inputs
from polytask.rows.dataset import Split
from polytask.rows.shards import ShardWriter, row_bytes
from polytask.schema import Schema
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset, with_keys
from polytask.tables.inputs.fitting import FittedInputs, fit_inputs
from polytask.tables.inputs.roles import parse_inputs
from polytask.tables.io.database import database
from polytask.tables.labels.fitting import fit_labels
from polytask.tables.labels.inference import infer_labels
from polytask.tables.labels.reading import check_exposures
from polytask.tables.labels.table import LabelTable
from polytask.tables.labels.weights import Weigher
from polytask.tables.leakage.checks import check_leakage
from polytask.tables.leakage.giveaways import warn_of_giveaways
from polytask.tables.sources import Sources
from polytask.tables.spec import TARGET, TEST, TRAIN, VAL, TableSpec
from polytask.tables.splits import RowSplit, split_rows
from polytask.tables.storage.fingerprint import Fingerprint
from polytask.tables.transform import RowEncoder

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
    """Prepares the table that `spec` describes, with `frames` in place of its files.

    With `train_on_val`, the validation rows join the training rows and the test rows stay as they are.
    With `base`, the rows are for a model that exists, and only what is new to it is fitted.
    With `shard_folder`, the training rows go there if they are to be streamed. Frozen backbones compute on `device`.
    """
    with database(frugal=bool(spec.streaming)) as db:
        sources = Sources(db, spec, frames or {}, base)
        labels = infer_labels(sources)
        typed = parse_inputs(sources, labels.features)
        split = split_rows(sources, labels, typed, train_on_val)
        targets, scales, weighers = fit_labels(sources, labels, split.parts, split.groups)
        inputs = fit_inputs(sources, labels, typed, split.parts)
        id_column, unseen_ids = check_leakage(sources, labels, split.parts)
        schema = inputs.transform.schema_for(targets, split.groups).replace(scales=scales)
        rows = _EncodedRows(sources, schema, inputs, split, shard_folder, device)
        rows.encode(labels.table, weighers)

    # The pieces are joined only now that the database has given its memory back.
    shards = rows.writer.finish() if rows.writer else None
    train = Split.in_training(schema, shards.read(0)) if shards else rows.take(TRAIN)
    if not (spec.split.fold and (spec.split.fold.number or base)):  # with folds, once for the whole table
        warn_of_giveaways(schema, train.rows, id_column)
    target = Inputs.concatenate([piece.rows.inputs for piece in rows.pieces[TARGET]])
    return TableDataset(
        schema,
        train,
        rows.take(VAL),
        rows.take(TEST),
        fingerprint=rows.fingerprint.digest(bool(shards)),
        shards=shards,
        target=target if target.rows else None,
        rules=spec.rules,
        transform=inputs.transform,
        left_out=inputs.left_out,
        unseen_ids=unseen_ids,
        resembled=labels.resembled,
    )


class _EncodedRows:
    """Does the last step: encodes a block of rows at a time, and collects each part in memory or in shards."""

    def __init__(
        self, sources: Sources, schema: Schema, inputs: FittedInputs, split: RowSplit, folder: Path | None, device: str
    ) -> None:
        self.sources, self.schema, self.query, self.split = sources, schema, inputs.query, split
        spec, training_rows = sources.spec, int(np.count_nonzero(split.parts == TRAIN))
        is_large = training_rows * row_bytes(schema) > MEMORY_SHARE * sources.db.machine_memory
        streams = is_large if spec.streaming is None else spec.streaming
        self.writer = ShardWriter(folder, schema, training_rows) if streams and folder else None
        self.encoder = RowEncoder(inputs.transform.on(device), sources.where)
        by_cells = self.encoder.backbone_encoders if spec.rules.fingerprints_backbone_cells else []
        self.fingerprint = Fingerprint(schema, inputs.transform, spec.rules.fingerprints_scales, by_cells)
        self.pieces: dict[int, list[Split]] = {TRAIN: [], VAL: [], TEST: [], TARGET: []}
        scored = (TRAIN, VAL, TEST) if spec.split.fold else (VAL, TEST)
        self.keys: dict[int, list[pa.RecordBatch]] = {part: [] for part in scored}

    def encode(self, labels: LabelTable, weighers: list[Weigher]) -> None:
        sources, schema, copies, spec = self.sources, self.schema, self.split.copies, self.sources.spec
        size = min(self.encoder.chunk_rows, labels.block_rows)
        blocks = labels.blocks(schema.targets, schema.groups, size)
        for block, chunk in zip(blocks, sources.db.chunks(self.query, size), strict=True):
            assert len(chunk) == len(block.values), "labels and inputs meet by position"
            parts = self.split.parts[block.rows]
            weights = np.stack([weigh(block.values[:, at], block.weights(at)) for at, weigh in enumerate(weighers)], 1)
            if not spec.rules.weighs_held_out_rows:
                weights[parts != TRAIN] = 1
            rows = Split.of(
                schema,
                self.encoder(chunk, block.group),
                block.values,
                sources.ids(block.rows),
                weights,
                block.qualifiers,
            )
            check_exposures(schema, rows, block.where)
            keys = block.cells.select(["y0", *(name for name in KEYS if name in block.cells.column_names)])
            if len(copies.rows) > MANY_COPIES * labels.rows and not spec.group:  # a row and its copies are a cluster
                keys = keys.append_column("key", pa.array(copies.originals_of(block.rows)).cast(pa.string()))
            for part in self.pieces:
                chosen = np.flatnonzero(parts == part)
                self._add(part, rows.take(torch.from_numpy(chosen)), keys.take(chosen))
        if sources.base:
            self.encoder.report()

    def _add(self, part: int, piece: Split, keys: pa.RecordBatch) -> None:
        self.fingerprint.add(part, piece)
        if self.writer and part == TRAIN:
            self.writer.add(piece.rows)
        else:
            self.pieces[part].append(piece)
        if part in self.keys:
            self.keys[part].append(keys)

    def take(self, part: int) -> Split:
        """Joins a part's pieces, and lets go of them. Rows that will be scored get their users and clusters."""
        rows = Split.concatenate(self.pieces.pop(part))
        if part not in self.keys:
            return rows
        cells = pa.Table.from_batches(self.keys[part])
        user, key = (cells[name] if name in cells.column_names else None for name in KEYS)
        return with_keys(rows, self.sources.spec.split.by, user, key)
