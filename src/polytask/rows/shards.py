"""Keeps training rows on disk. They are dealt at random, so each shard is a fair sample of a file in any order.

A shard is two files of 4-byte cells, row by row: the inputs, and apart from them what is known of the labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polytask.core.batch import Batch, Inputs
from polytask.core.errors import PolytaskError
from polytask.schema import Schema

SHARD_BYTES = 32_000_000


def _widths(schema: Schema) -> dict[str, list[int]]:
    return {
        "inputs": list(schema.widths.values()),
        "labels": [*[len(schema.targets)] * 3, 1, *[len(schema.targets)] * schema.has_qualifiers],
    }


def row_bytes(schema: Schema) -> int:
    return 4 * sum(map(sum, _widths(schema).values()))


@dataclass(frozen=True)
class Shards:
    folder: Path
    schema: Schema
    sizes: list[int]  # rows per shard
    labelled: list[int]  # rows per task, in all

    def read(self, shard: int, with_inputs: bool = True) -> Batch:
        """Reads one shard. Without inputs, the rows are good only for counting."""
        labels, weights, observed, group, *qualifiers = self._cells(shard, "labels")
        types = self.schema.blank_inputs(0).tensors
        cells = self._cells(shard, "inputs") if with_inputs else [group[:, :0]] * len(types)
        tensors = {name: part.view(like.dtype) for (name, like), part in zip(types.items(), cells, strict=True)}
        inputs = Inputs(**tensors, group=group[:, 0].long())
        rows = Batch(inputs, labels.view(torch.float32), observed.bool(), weights.view(torch.float32))
        return replace(rows, qualifiers=qualifiers[0].char()) if qualifiers else rows

    def __iter__(self) -> Iterator[Batch]:
        return map(self.read, range(len(self.sizes)))

    def _cells(self, shard: int, part: str) -> list[Tensor]:
        widths = _widths(self.schema)[part]
        path = self.folder / f"{shard}.{part}"
        try:
            cells = np.fromfile(path, np.int32).reshape(self.sizes[shard], sum(widths))
        except (OSError, ValueError):
            raise PolytaskError(f"{path} is missing or cut short. Delete {self.folder}, and run again.") from None
        return [columns.contiguous() for columns in torch.from_numpy(cells).split(widths, 1)]


class ShardWriter:
    def __init__(self, folder: Path, schema: Schema, rows: int) -> None:
        self.folder, self.schema = folder, schema
        self.sizes = np.zeros(-(-rows * row_bytes(schema) // SHARD_BYTES), int)
        self.labelled = torch.zeros(len(schema.tasks), dtype=torch.int64)
        self._rng = np.random.default_rng(0)
        self._waiting: list[Batch] = []

    def add(self, rows: Batch) -> None:
        self._waiting.append(rows)
        self.labelled += rows.labelled(self.schema.group_count)
        if sum(map(len, self._waiting)) * row_bytes(self.schema) > SHARD_BYTES:
            self._deal()

    def finish(self) -> Shards:
        if self._waiting:
            self._deal()
        return Shards(self.folder, self.schema, self.sizes.tolist(), self.labelled.tolist())

    def _deal(self) -> None:
        rows, self._waiting = Batch.concatenate(self._waiting), []
        hands = np.array_split(self._rng.permutation(len(rows)), len(self.sizes))
        parts = {
            "inputs": [rows.inputs[name].view(torch.int32) for name in self.schema.widths],
            "labels": [rows.labels.view(torch.int32), rows.weights.view(torch.int32), rows.observed.int()],
        }
        parts["labels"] += [part.int() for part in (rows.inputs.group[:, None], rows.qualifiers) if part is not None]
        smallest_first = np.argsort(self.sizes, kind="stable")  # the first hands are the larger ones
        self.sizes[smallest_first] += [len(hand) for hand in hands]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for part, tensors in parts.items():
                cells = torch.cat(tensors, 1).numpy()
                for shard, hand in zip(smallest_first, hands, strict=True):
                    with (self.folder / f"{shard}.{part}").open("ab") as file:
                        file.write(cells[hand].tobytes())
        except OSError as error:
            raise PolytaskError(
                f"Cannot write to {self.folder}: {error.strerror}. Set data.cache_dir to a place with free space."
            ) from None
