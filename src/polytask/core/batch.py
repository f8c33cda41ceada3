"""Encoded rows. The same types hold a whole split and one batch of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

UNKNOWN = 0  # the slot of categories that training did not see
PADDING = -1  # fills a list column after its last item


def _take(tensor: Tensor, rows: Tensor | slice) -> Tensor:
    return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)


class Inputs(NamedTuple):
    numeric: Tensor  # [B, columns] float32, centred and scaled, NaN where missing
    categorical: Tensor  # [B, columns] int32 slots
    lists: Tensor  # [B, items] int32 slots, the list columns side by side
    group: Tensor  # [B] int64, the row's value of the task column, or 0

    @property
    def rows(self) -> int:
        return self.group.shape[0]

    def take(self, rows: Tensor | slice) -> "Inputs":
        return Inputs(*(_take(part, rows) for part in self))

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(part.to(device) for part in self))

    @staticmethod
    def concatenate(parts: Sequence["Inputs"]) -> "Inputs":
        return Inputs(*(torch.cat(pieces) for pieces in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Batch:
    """Inputs with labels. Gaps, one file per task, `where` and funnels all become `observed`."""

    inputs: Inputs
    labels: Tensor  # [B, S] float32, 0 where not observed
    observed: Tensor  # [B, S] bool
    weights: Tensor  # [B, S] float32

    def __len__(self) -> int:
        return self.inputs.rows

    def take(self, rows: Tensor | slice) -> Self:
        parts = (self.labels, self.observed, self.weights)
        return type(self)(self.inputs.take(rows), *(_take(part, rows) for part in parts))

    def to(self, device: torch.device) -> Self:
        parts = (self.labels, self.observed, self.weights)
        return type(self)(self.inputs.to(device), *(part.to(device) for part in parts))

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        labels = (torch.cat([getattr(part, name) for part in parts]) for name in ("labels", "observed", "weights"))
        return Batch(Inputs.concatenate([part.inputs for part in parts]), *labels)

    def per_task(self, values: Tensor, groups: int) -> Tensor:
        """Sum `values` [S, B] over each task's rows: [T]."""
        if groups == 1:
            return values.sum(1)
        return values.new_zeros(len(values), groups).index_add(1, self.inputs.group, values).flatten()

    def labelled(self, groups: int) -> Tensor:
        """Each task's observed rows, [T]."""
        return self.per_task(self.observed.T.long(), groups)

    def cells_of(self, tasks: Tensor) -> Tensor:
        """Which label cells [B, S] belong to the tasks marked in `tasks` [T]."""
        return tasks.view(self.labels.shape[1], -1).T[self.inputs.group]
