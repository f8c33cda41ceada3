"""Flattens objects in a row: the field `x` of the cell `user` is the column `user.x`. An export has this code too."""

from collections.abc import Mapping
from typing import Any


def with_fields(row: Mapping[Any, Any]) -> dict[Any, Any]:
    """Adds a cell to a row for each field of its objects, at any depth. A cell that it has already stays."""
    fields: dict[Any, Any] = {}
    for name, cell in row.items():
        if isinstance(cell, Mapping):
            fields |= with_fields({f"{name}.{key}": value for key, value in cell.items()})
    return {**row, **{name: cell for name, cell in fields.items() if name not in row}}
