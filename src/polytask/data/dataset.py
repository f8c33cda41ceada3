"""A table, prepared: what every learner and strategy works from."""

from dataclasses import dataclass, field

import numpy as np
import torch

from polytask.core.batch import Batch, Inputs
from polytask.core.schema import Schema
from polytask.data.transform import Transform


@dataclass(frozen=True)
class Split:
    rows: Batch
    values: np.ndarray  # [N, S] float64 class indices, or labels in their own units; NaN where not observed
    ids: np.ndarray  # [N] each row's position in its file
    users: np.ndarray | None = None  # [N] the groups that gauc is taken within, -1 for none

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: torch.Tensor) -> "Split":
        at = rows.numpy()
        return Split(
            self.rows.take(rows), self.values[at], self.ids[at], None if self.users is None else self.users[at]
        )

    @classmethod
    def of(
        cls,
        schema: Schema,
        inputs: Inputs,
        values: np.ndarray,
        ids: np.ndarray,
        users: np.ndarray | None,
        weights: np.ndarray | None = None,
    ) -> "Split":
        scaled = (values - [target.mean for target in schema.targets]) / [target.scale for target in schema.targets]
        labels = torch.tensor(np.nan_to_num(scaled), dtype=torch.float32)
        cell_weights = torch.ones_like(labels) if weights is None else torch.tensor(weights, dtype=torch.float32)
        return cls(Batch(inputs, labels, torch.from_numpy(~np.isnan(values)), cell_weights), values, ids, users)


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    transform: Transform
    train: Split
    val: Split
    test: Split
    left_out: dict[str, str] = field(default_factory=dict)  # column: why it is not an input
