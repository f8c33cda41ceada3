"""Defines the class in an export's script, which reads Python values and encodes them as `predict` does.

`script.py` copies it with all that it names, so only NumPy and the standard library may be imported here.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from polytask.columns.encoding import FeatureEncoder, TableEncoder
from polytask.columns.python_cells import backbone_cells, cell_text, typed_cells
from polytask.core.nesting import with_fields
from polytask.core.text import Lookup, name_key
from polytask.pretrained.feeding import Feeder

# The script fills these in: each role's `split` by its name, each input's encoder, and each backbone's feeder.
SPLITS: dict[str, Callable[[Any, str], Any]] = {}
ENCODERS: dict[str, type[FeatureEncoder]] = {}
FEEDERS: dict[str, type[Feeder]] = {}


def backbone_inputs(name: str, feeder: Feeder, rows: Sequence[Sequence[Any]], columns: int) -> dict[str, np.ndarray]:
    """Returns a backbone's two inputs, from each row's cells as its feeder has read them."""
    cells, shape = [cell for row in rows for cell in row], (len(rows), columns)
    stacked, has_cell = feeder.stacked(cells), np.array([cell is not None for cell in cells], bool)
    return {name: stacked.reshape(*shape, *stacked.shape[1:]), f"has_{name}": has_cell.reshape(shape)}


class Preparer:
    """Turns rows, each a mapping from column name to raw value, into the inputs of the ONNX file."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self._name_key = lru_cache(10_000)(partial(name_key, exact_names=spec["exact_names"]))
        self.columns = {feature["column"]: feature for feature in spec["features"]}
        self.encoder = TableEncoder(spec["features"], SPLITS, ENCODERS)
        self.groups = Lookup.of_names(spec["groups"], spec["cased_groups"])
        self.joins = [(join, Lookup.of_names(join["keys"], join["cased"])) for join in spec["joins"]]
        self.backbones = [(entry, FEEDERS[entry["input"]](entry["recipe"])) for entry in spec["backbones"]]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        typed = {
            name: typed_cells(self._cells(rows, name, feature["optional"]), feature)
            for name, feature in self.columns.items()
        }
        inputs = self.encoder(typed, self.spec["inputs"])
        for entry, feeder in self.backbones:
            columns = [self._read(rows, feature, feeder) for feature in entry["features"]]
            inputs |= backbone_inputs(entry["input"], feeder, list(zip(*columns, strict=True)), len(columns))
        if self.spec["groups"]:
            tasks = self._cells(rows, self.spec["task_column"], optional=False)
            inputs["group"] = np.array([self._group(cell_text(task)) for task in tasks], np.int64)
        return {name: inputs[name] for name in self.spec["inputs"]}

    def _read(self, rows: Sequence[Mapping[str, Any]], feature: Mapping[str, Any], feeder: Feeder) -> list[Any]:
        """Reads a column for a backbone."""
        found: list[Any] = []
        for cell in backbone_cells(self._cells(rows, feature["column"], feature["optional"]), feature):
            try:
                found.append(None if cell is None else feeder.read(cell, feature["fitted"]))
            except ValueError as error:
                raise ValueError(f"Column {feature['column']!r}, row {len(found) + 1}: {error}.") from None
        return found

    def _cells(self, rows: Sequence[Mapping[str, Any]], name: str, optional: bool) -> list[Any]:
        return [row[name] if name in row else self._found_otherwise(row, name, optional) for row in rows]

    def _found_otherwise(self, row: Mapping[str, Any], name: str, optional: bool) -> Any:
        """Looks for a cell under another spelling, in an object, or else in a side table."""
        cells = {self._name_key(str(column)): cell for column, cell in with_fields(row).items()}
        if self._name_key(name) in cells:
            return cells[self._name_key(name)]
        parent = name
        while parent := self.spec["fields"].get(parent):
            if self._name_key(parent) in cells:
                cell = cells[self._name_key(parent)]
                if isinstance(cell, Mapping) or cell_text(cell) is None:
                    return None
        for join, lookup in self.joins:
            if name in join["columns"]:
                slot = lookup.slot(cell_text(self._cells([row], join["key"], optional)[0]))
                return join["columns"][name][slot - 1] if slot else None
        if optional:
            return None
        raise KeyError(name)

    def _group(self, task: str | None) -> int:
        """Returns a task's position. An unseen task comes after the known ones."""
        slot = self.groups.slot(task)
        if not slot and (task is None or not self.spec["takes_unseen_tasks"]):
            raise KeyError(task)
        return slot - 1 if slot else len(self.spec["groups"])
