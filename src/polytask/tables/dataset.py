"""Defines a prepared table: its encoded rows, with the transform that made them and what was noted on the way."""

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from polytask.rows.dataset import Dataset, Split
from polytask.tables.cells import categories
from polytask.tables.transform import Transform


@dataclass(frozen=True, kw_only=True)
class TableDataset(Dataset):
    transform: Transform
    left_out: dict[str, str] = field(default_factory=dict)  # column: why it is not an input
    unseen_ids: dict[str, float] = field(default_factory=dict)  # under a time split, column: its share of test rows
    resembled: dict[str, list[str]] = field(default_factory=dict)  # target: the other kinds that its labels look like

    @property
    def columns(self) -> list[str]:
        return self.transform.covariates

    @property
    def conditional(self) -> list[bool]:
        return [bool(spec.where or spec.given) for spec in self.transform.labels]


def with_keys(split: Split, split_by: str, user: pa.ChunkedArray | None, key: pa.ChunkedArray | None) -> Split:
    """Adds each row's cell of `data.group`, and of the column that splits the rows by cluster or time."""
    found: dict[str, Any] = {}
    if user is not None:
        found["user_names"], found["users"] = categories(user)
    if key is not None:
        found |= {"times": key.to_numpy().astype(float)} if split_by == "time" else {"clusters": categories(key)[1]}
    return replace(split, **found)
