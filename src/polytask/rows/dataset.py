"""Holds encoded rows in three splits, which every learner and strategy works from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from polytask.core.batch import Batch, Inputs
from polytask.core.rules import Rules
from polytask.rows.schedules import rows_of
from polytask.rows.shards import Shards
from polytask.schema import Schema

FARTHEST_LABEL = 1e15  # in deviations. Only a row of weight 0 lies there, and its squared error must stay finite


@dataclass(frozen=True)
class Split:
    rows: Batch
    values: np.ndarray  # [N, S] float64 class indices, or labels in their own units; NaN where not observed
    ids: np.ndarray  # [N] each row's position in its file
    users: np.ndarray | None = None  # [N] the values of `data.group` as numbers, -1 for none
    clusters: np.ndarray | None = None  # [N] likewise of the column that keeps rows together in a split
    times: np.ndarray | None = None  # [N] float64, under a time split
    user_names: Sequence[str] = ()  # what the numbers in `users` stand for

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: torch.Tensor) -> "Split":
        at = rows.numpy()
        arrays = {name: array[at] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, rows=self.rows.take(rows), **arrays)

    def with_only_labels(self, kept: np.ndarray) -> "Split":
        """Keeps only the labels that are marked in `kept` [N, S]."""
        rows = replace(self.rows, observed=self.rows.observed & torch.tensor(kept))
        return replace(self, rows=rows, values=np.where(kept, self.values, np.nan))

    @classmethod
    def of(
        cls,
        schema: Schema,
        inputs: Inputs,
        values: np.ndarray,
        ids: np.ndarray,
        weights: np.ndarray | None = None,
        qualifiers: np.ndarray | None = None,
    ) -> "Split":
        means, scales = schema.scales_of_rows(inputs.group)
        scaled = np.nan_to_num((values - means) / scales).clip(-FARTHEST_LABEL, FARTHEST_LABEL)
        labels = torch.tensor(scaled, dtype=torch.float32)
        cell_weights = torch.ones_like(labels) if weights is None else torch.tensor(weights, dtype=torch.float32)
        rows = Batch(inputs, labels, torch.from_numpy(~np.isnan(values)), cell_weights)
        return cls(rows if qualifiers is None else replace(rows, qualifiers=torch.from_numpy(qualifiers)), values, ids)

    @classmethod
    def in_training(cls, schema: Schema, rows: Batch) -> "Split":
        """Wraps rows that were stored for training only, and have lost their positions."""
        scaled = np.where(rows.observed.numpy(), rows.labels.double().numpy(), np.nan)
        means, scales = schema.scales_of_rows(rows.inputs.group)
        return cls(rows, scaled * scales + means, np.full(len(rows), -1))

    @classmethod
    def concatenate(cls, parts: Sequence["Split"]) -> "Split":
        values, ids = (np.concatenate([getattr(part, name) for part in parts]) for name in ("values", "ids"))
        return cls(Batch.concatenate([part.rows for part in parts]), values, ids)


@dataclass(frozen=True)
class Predicted:
    """Holds rows that a model has not trained on, with its predictions for them."""

    split: Split
    predictions: np.ndarray  # [N, O]
    folds: np.ndarray | None = None  # [N] of out-of-fold rows: the fold that each was scored in, from 1
    # Where these rows chose the model's thresholds: by outcome, [N] those that each row is scored with instead.
    thresholds: dict[str, np.ndarray] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "Predicted":
        thresholds = {name: by_row[rows] for name, by_row in self.thresholds.items()}
        return Predicted(self.split.take(torch.from_numpy(rows)), self.predictions[rows], None, thresholds)


@dataclass(frozen=True)
class Dataset:
    """Holds the three splits. If there are `shards`, they hold the training rows, and `train` is a fair sample."""

    schema: Schema
    train: Split
    val: Split
    test: Split
    fingerprint: dict[str, Any] = field(default_factory=dict)
    shards: Shards | None = None
    target: Inputs | None = None  # unlabelled rows from where the model will be used
    rules: Rules = field(default_factory=Rules)

    @property
    def columns(self) -> list[str]:
        """Names the columns that a model reads."""
        return list(dict.fromkeys(name for part in self.schema.covariates for name in self.schema.columns_of(part)))

    @property
    def conditional(self) -> list[bool]:
        """Says for each target whether a missing label may mean that the task does not apply to the row."""
        return [bool(target.given) for target in self.schema.targets]

    @property
    def training_rows(self) -> int:
        return sum(self.shards.sizes) if self.shards else len(self.train)

    @property
    def labelled_rows(self) -> int:
        """Counts the training rows with any label. For streamed rows it is an estimate."""
        return int(self.train.rows.observed.any(1).sum()) * self.training_rows // len(self.train)

    @property
    def labelled(self) -> torch.Tensor:
        """Counts each task's training rows, [T]."""
        if self.shards:
            return torch.tensor(self.shards.labelled)
        return self.train.rows.labelled(self.schema.group_count)

    def sample(self, tasks: torch.Tensor, most: int, random: torch.Generator) -> Batch:
        """Draws up to `most` training rows with a label for any of the tasks marked in `tasks` [T]."""
        parts: list[Batch] = []
        for rows in self.shards or [self.train.rows]:
            picks = rows_of(rows, tasks)
            parts.append(rows.take(picks[torch.randperm(len(picks), generator=random)[:most]]))
            if not (most := most - len(parts[-1])):
                break
        return Batch.concatenate(parts)
