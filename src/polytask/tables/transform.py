"""Holds all that was fitted or chosen about a table and travels with the model, and encodes rows with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field

from polytask.columns._backbones import BackboneEncoder
from polytask.columns.base import input_owners, role_named
from polytask.columns.encoding import CellError, FeatureEncoder, TableEncoder, Texts
from polytask.core.batch import ALWAYS_PRESENT, Inputs
from polytask.core.devices import device_named
from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.features import Feature
from polytask.core.settings import Record
from polytask.core.spellings import are_cased_ids, find_all
from polytask.pretrained.store import Backbone, Place
from polytask.schema import Schema
from polytask.tables.cells import from_arrow
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.table import Table
from polytask.tables.joins import KeptTable
from polytask.tables.spec import SplitBy, TaskSpec
from polytask.tasks.base import Task

CHUNK_CELLS = 4_000_000
CHUNK_FILES = 512  # rows, where a cell may hold a whole file
UNSEEN_TASKS = "Unseen tasks: {rows} ({columns}), predicted from the part that all tasks share."


class Transform(Record):
    features: tuple[Feature, ...]
    labels: tuple[TaskSpec, ...]  # how to read each target's labels from a file
    task_column: str | None = None
    gauc_column: str | None = None
    split_by: SplitBy = "random"  # with its column, how the rows of a table to score are resampled
    split_column: str | None = None
    conventions: Conventions = Conventions()
    image: tuple[int, ...] = ()
    joins: tuple[KeptTable, ...] = ()
    idle_columns: dict[str, str] = Field(default_factory=dict)  # the roles of those that gave no feature
    model_folder: Path | None = Field(default=None, exclude=True, repr=False)  # of a saved model, with its backbones
    device: str = Field(default="auto", exclude=True, repr=False)  # where frozen backbones compute

    def of(self, input_name: str) -> list[Feature]:
        return [feature for feature in self.features if feature.input == input_name]

    @property
    def columns(self) -> dict[str, str]:
        """Returns each input column's role."""
        return {feature.column: feature.role for feature in self.features}

    @property
    def covariates(self) -> list[str]:
        """Returns the columns that a model reads: all but the exposures."""
        return [name for name, role in self.columns.items() if role_named(role).is_covariate]

    @property
    def chunk_rows(self) -> int:
        """Returns how many rows are encoded at a time."""
        if any(role_named(role).takes_files for role in set(self.columns.values())):
            return CHUNK_FILES
        return min(max(CHUNK_CELLS // max(sum(feature.width for feature in self.features), 1), 2048), 131_072)

    @property
    def backbones(self) -> list[Backbone]:
        """Lists each backbone once, however many features use it."""
        found = filter(None, (Backbone.of(feature.fitted) for feature in self.features))
        return list({(backbone.digest, bool(backbone.tuning)): backbone for backbone in found}.values())

    def on(self, device: str | torch.device) -> "Transform":
        """Returns a copy whose frozen backbones compute on that device."""
        return self.model_copy(update={"device": str(device)}) if self.backbones else self

    def schema_for(self, targets: Sequence[Task], groups: Sequence[str]) -> Schema:
        return Schema(targets=tuple(targets), groups=tuple(groups), image=self.image).with_features(self.features)

    def write_joins(self, folder: Path) -> None:
        for table in self.joins:
            table.write(folder)

    def with_joins_from(self, folder: Path) -> "Transform":
        return self.model_copy(update={"joins": tuple(table.read(folder) for table in self.joins)})

    def names_after_joins(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for kept in self.joins:
            found.update(kept.columns if kept.key in found else ())
        return found

    @property
    def key_columns(self) -> list[str]:
        """Returns the columns that choose a row's task, and its rows in the side tables."""
        return [*filter(None, [self.task_column]), *(kept.key for kept in self.joins)]

    def lacking_columns(self, *tables: Table | Container[str]) -> list[str]:
        """Returns the columns that no table has. For one that a join would bring, it returns the join's key."""
        needed = [*(feature.column for feature in self.features if not feature.optional), self.task_column]
        lacking = [name for name in needed if name and not any(name in table for table in tables)]
        for kept in reversed(self.joins):
            lacking = [kept.key if name in kept.columns else name for name in lacking]
        return list(dict.fromkeys(lacking))

    def require_columns(self, table: Table) -> None:
        lacking = self.lacking_columns(table)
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


class RowEncoder:
    """Turns chunks of a transform's typed columns into `Inputs`, counting what the model has not seen."""

    def __init__(self, transform: Transform, where: Callable[[int], str]) -> None:
        """`where` names a row in a message."""
        self._where, self._rows_before = where, 0
        self.task_column, self._keeps_case = transform.task_column, transform.conventions.rules.keeps_case
        self.chunk_rows = transform.chunk_rows
        roles = {name: role_named(name) for name in transform.columns.values()}
        owners = input_owners()
        self._cell_types = {column: roles[role].cell_type for column, role in transform.columns.items()}
        self._dtypes = {name: torch.empty(0, dtype=owner.dtype).numpy().dtype for name, owner in owners.items()}

        def encoder_for(feature: Mapping[str, Any]) -> FeatureEncoder:
            if backbone := Backbone.of(feature["fitted"]):
                place = Place(transform.model_folder, device_named(transform.device))
                return roles[feature["role"]].backbone_encoder(feature, backbone, place)
            return owners[feature["input"]].encoder(feature)

        self._encoder = TableEncoder(
            [dict(feature) for feature in transform.features],
            splits={name: role.split for name, role in roles.items()},
            encoders=dict.fromkeys(owners, encoder_for),
        )
        self._new_tasks: Counter[str] = Counter()

    @property
    def backbone_encoders(self) -> list[BackboneEncoder]:
        return [encoder for encoder in self._encoder.encoders if isinstance(encoder, BackboneEncoder)]

    def load_backbones(self) -> None:
        for encoder in self.backbone_encoders:
            encoder.reader.load()

    def forget_rows(self) -> None:
        """Starts afresh, so that the next chunk is the first of another table."""
        self._rows_before = 0
        for counts in (self._new_tasks, *(encoder.problems for encoder in self._encoder.encoders)):
            counts.clear()

    def groups(self, cells: Texts, known: Sequence[str], takes_unseen: bool) -> np.ndarray:
        """Returns each row's position among the tasks that a model knows. An unseen task comes after them."""
        texts, positions = cells
        indices = find_all(texts, known, self._keeps_case and are_cased_ids(known))
        for text, index, rows in zip(texts, indices, np.bincount(positions).tolist(), strict=True):
            if index < 0 and (text is None or not takes_unseen):
                found = "is empty" if text is None else f"has the value {text!r}"
                where = self._where(self._rows_before + int(np.argmax(positions == texts.index(text))))
                raise PolytaskError(
                    f"The task column {self.task_column!r} {found} in {where}, and the model has tasks only for "
                    f"{listing(known, 8)}. Remove those rows, train with that task, or ask for a shared "
                    "prediction with unseen_tasks=True (--unseen-tasks)."
                )
            if index < 0:
                self._new_tasks[str(text)] += rows
        return np.where(indices < 0, len(known), indices)[positions]

    def __call__(self, chunk: pa.RecordBatch, group: np.ndarray | None = None) -> Inputs:
        columns = {
            name: from_arrow(cells, cell_type)
            for (name, cell_type), cells in zip(self._cell_types.items(), chunk.columns, strict=False)
        }
        return self.encode(columns, len(chunk), group)

    def encode(self, columns: Mapping[str, Any], rows: int, group: np.ndarray | None) -> Inputs:
        """Encodes columns that are typed as `TableEncoder` takes them."""
        try:
            arrays = self._encoder(columns, self._dtypes, rows)
        except CellError as error:
            where = self._where(self._rows_before + error.row)
            raise PolytaskError(f"Column {error.column!r}, {where}: {error.args[0]}.") from None
        self._rows_before += rows
        arrays = {name: np.empty((rows, 0), self._dtypes[name]) for name in ALWAYS_PRESENT} | arrays
        tensors = {name: torch.from_numpy(arrays[name]) for name in self._dtypes if name in arrays}
        groups = (
            torch.zeros(rows, dtype=torch.int64) if group is None else torch.tensor(group).expand(rows).contiguous()
        )
        return Inputs(**tensors, group=groups)

    def report(self) -> None:
        """Warns once of each kind of problem, over all the rows so far."""
        if not self._new_tasks and not any(encoder.problems for encoder in self._encoder.encoders):
            return
        problems: defaultdict[str, Counter[str]] = defaultdict(Counter, {UNSEEN_TASKS: self._new_tasks})
        by_part: dict[tuple[str, str], Counter[str]] = {}
        for encoder in self._encoder.encoders:  # a model of several folds has each part once per fold: the least counts
            part = (encoder.feature["column"], encoder.feature["part"])
            by_part[part] = by_part[part] & encoder.problems if part in by_part else encoder.problems
        for (column, _), found in by_part.items():
            for message, times in found.items():
                problems[message][column] += times
        for message, by_column in problems.items():
            if total := by_column.total():
                where = listing((f"{name}: {times:,}" for name, times in (+by_column).most_common()), 8)
                warn(message.format(values=count(total, "value"), rows=count(total, "row"), columns=where))
