"""Defines the class in an export's script, which reads Python values and encodes them as `predict` does.

`script.py` copies it with all that it names, so only NumPy and the standard library may be used here.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from polytask.columns.encoding import FeatureEncoder, TableEncoder
from polytask.columns.python_cells import cell_text, typed_cells
from polytask.core.nesting import with_fields
from polytask.core.text import Lookup, name_key

# The script fills these in: each role's `split` by its name, and each input's encoder.
SPLITS: dict[str, Callable[[Any, str], Any]] = {}
ENCODERS: dict[str, type[FeatureEncoder]] = {}


class Preparer:
    """Turns rows, each a mapping from column name to raw value, into the inputs of the ONNX file."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self._name_key = lru_cache(10_000)(partial(name_key, exact_names=spec["exact_names"]))
        self.columns = {feature["column"]: feature for feature in spec["features"]}
        self.encoder = TableEncoder(spec["features"], SPLITS, ENCODERS)
        self.groups = Lookup.of_names(spec["groups"], spec["cased_groups"])
        self.joins = [(join, Lookup.of_names(join["keys"], join["cased"])) for join in spec["joins"]]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        typed = {
            name: typed_cells(self._cells(rows, name, feature["optional"]), feature)
            for name, feature in self.columns.items()
        }
        inputs = self.encoder(typed, self.spec["inputs"])
        if self.spec["groups"]:
            tasks = self._cells(rows, self.spec["task_column"], optional=False)
            inputs["group"] = np.array([self._group(cell_text(task)) for task in tasks], np.int64)
        return {name: inputs[name] for name in self.spec["inputs"]}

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
