"""Everything fitted or chosen about a table that travels with the model, and encoding rows with it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import PADDING, UNKNOWN, Inputs
from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.schema import Schema, Task
from polytask.core.settings import Record
from polytask.data.cells import distinct, find_all
from polytask.data.features import Feature, Input
from polytask.data.io.conventions import Conventions
from polytask.data.io.profile import Role
from polytask.data.io.table import Table
from polytask.data.portable import Lookup, list_items
from polytask.data.spec import TaskSpec

CHUNK_CELLS = 4_000_000
SQL_TYPES = {
    "numeric": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "TIMESTAMP",
    "categorical": "VARCHAR",
    "list": "VARCHAR",
}


class Transform(Record):
    features: tuple[Feature, ...]
    labels: tuple[TaskSpec, ...]  # how to read each target's labels from a file
    task_column: str | None = None
    gauc_column: str | None = None
    conventions: Conventions = Conventions()
    image: tuple[int, ...] = ()

    def of(self, kind: Input) -> list[Feature]:
        return [feature for feature in self.features if feature.input == kind]

    @property
    def columns(self) -> dict[str, Role]:
        return {feature.column: feature.role for feature in self.features}

    @property
    def chunk_rows(self) -> int:
        """How many rows are encoded at a time."""
        return min(max(CHUNK_CELLS // len(self.features), 2048), 131_072)

    def schema_for(self, targets: Sequence[Task], groups: Sequence[str]) -> Schema:
        return Schema(
            targets=tuple(targets),
            groups=tuple(groups),
            numeric=len(self.of("numeric")),
            categorical=tuple(feature.slots for feature in self.of("categorical")),
            lists=tuple((feature.slots, feature.items) for feature in self.of("lists")),
            image=self.image,
        )

    def require_columns(self, table: Table) -> None:
        needed = {feature.column: None for feature in self.features if not feature.optional}
        lacking = [name for name in (*needed, *filter(None, [self.task_column])) if name not in table]
        if lacking:
            spare = [name for name in table.names if name not in self.columns]
            hint = suggest(lacking[0], spare)
            raise PolytaskError(
                f"{table.title} lacks the model's column{'s' * (len(lacking) > 1)} {listing(map(repr, lacking))}. "
                + (
                    hint.replace("Did you mean", "Is it called")
                    if hint.startswith("Did")
                    else "Add what is missing; empty cells will do."
                )
            )

    def select(self, cells: Mapping[str, str]) -> str:
        """SQL for the features, in order, given SQL for each column."""
        return ", ".join(f"{f.sql(cells[f.column])} AS f{index}" for index, f in enumerate(self.features))


def read_column(table: Table, name: str, role: Role) -> str:
    """SQL for a column in a role, all missing if the table lacks it."""
    return table.read(name, role) if name in table else f"NULL::{SQL_TYPES[role]}"


class RowEncoder:
    """Turns chunks of `Transform.select` into `Inputs`, counting what the model has not seen."""

    def __init__(self, transform: Transform) -> None:
        self.features, self.task_column, self.chunk_rows = (
            transform.features,
            transform.task_column,
            transform.chunk_rows,
        )
        self._lookups = [feature.lookup() for feature in self.features]
        self._unseen: Counter[str] = Counter()
        self._cut_short: Counter[str] = Counter()
        self._new_tasks: Counter[str] = Counter()

    def groups(self, cells: pa.ChunkedArray, known: Sequence[str], takes_unseen: bool) -> np.ndarray:
        """Each row's position among the tasks that a model knows. An unseen task comes after them."""
        texts, positions = distinct(cells)
        indices = find_all(texts, known)
        for text, index, rows in zip(texts, indices, np.bincount(positions).tolist(), strict=True):
            if index < 0 and (text is None or not takes_unseen):
                found = "is empty in some rows" if text is None else f"has the value {text!r}"
                raise PolytaskError(
                    f"The task column {self.task_column!r} {found}, and the model has tasks only for "
                    f"{listing(known, 8)}. Remove those rows, or train with that task."
                )
            self._new_tasks[text] += rows if index < 0 else 0
        return np.where(indices < 0, len(known), indices)[positions]

    def __call__(self, chunk: pa.RecordBatch, group: np.ndarray | None = None) -> Inputs:
        parts: dict[str, list[np.ndarray]] = {"numeric": [], "categorical": [], "lists": []}
        for feature, lookup, cells in zip(self.features, self._lookups, chunk.columns, strict=False):
            if feature.input == "numeric":
                values = cells.to_numpy(zero_copy_only=False)
                scaled = ((values.clip(*feature.clip) if feature.clip else values) - feature.center) / feature.scale
                parts["numeric"].append(scaled.clip(-1e30, 1e30)[None])
            else:
                parts[feature.input].append(self._look_up(feature, lookup, cells))

        def stack(kind: str, dtype: type) -> torch.Tensor:
            columns: np.ndarray = np.concatenate(parts[kind] or [np.empty((0, len(chunk)), dtype)], dtype=dtype)
            return torch.from_numpy(columns).T.contiguous()

        groups = torch.zeros(len(chunk), dtype=torch.int64) if group is None else torch.tensor(group)
        return Inputs(stack("numeric", np.float32), stack("categorical", np.int32), stack("lists", np.int32), groups)

    def _look_up(self, feature: Feature, lookup: Lookup, cells: pa.Array) -> np.ndarray:
        texts, positions = distinct(cells)
        if feature.input == "categorical":
            table = np.fromiter(map(lookup.slot, texts), np.int32, len(texts))[:, None]
        else:
            table = np.full((len(texts), feature.items), PADDING, np.int32)
            for row, text, rows in zip(table, texts, np.bincount(positions).tolist(), strict=True):
                slots = lookup.slots_of_items(list_items(text, feature.separator, feature.printed))
                row[: len(slots)] = slots[: feature.items]
                self._cut_short[feature.column] += rows * (len(slots) > feature.items)
        if feature.part == "value":
            unseen = (table == UNKNOWN).sum(1) * [text is not None for text in texts]
            self._unseen[feature.column] += int(unseen[positions].sum())
        return table[positions].T

    def report(self) -> None:
        for counter, noun, message in (
            (
                self._unseen,
                "value",
                "Unseen categories: {} that training did not keep ({}), predicted as unknown.",
            ),
            (self._new_tasks, "row", "Unseen tasks: {} ({}), predicted from the part that all tasks share."),
            (self._cut_short, "row", "Long lists: {} with more items than the model takes ({}), cut short."),
        ):
            if total := counter.total():
                where = listing((f"{name}: {rows:,}" for name, rows in (+counter).most_common()), 8)
                warn(message.format(count(total, noun), where))
