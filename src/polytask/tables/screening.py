"""Decides how strongly each number of a wide table enters a network at the start.

With few rows for each column, a network fits the many columns that do not matter before it finds those that do. So a
column starts at a floor, which is 1 from 20 rows a column, and rises towards 1 with its evidence. That is the mean over
the outputs of rows times squared correlation, less what chance gives.
"""

import numpy as np
import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.schema import Schema

ENOUGH_ROWS = 20  # for each column
HALFWAY = 4.0  # the evidence that lifts a column halfway
FLAT = 10  # quartile ranges, past which the soft clip hardly rises
SURE = 25  # the squared t statistic of a link in a tail
STRONG = 0.25  # and its squared correlation


def column_emphasis(schema: Schema, rows: Batch, x: Tensor, copies: int) -> Tensor:
    """Weighs the numbers `x` [N, columns] for each copy. An encoder that one task owns looks at that task's target."""
    floor = int(rows.observed.any(1).sum()) / (ENOUGH_ROWS * x.shape[1])
    if floor >= 1:
        return torch.ones(copies, x.shape[1])
    x, counted = x.nan_to_num().clamp(-3, 3), rows.observed & (rows.weights > 0)
    by_target = [
        _links(x[own], target.label_matrix(labels[own].double().numpy()))
        for target, labels, own in zip(schema.targets, rows.labels.T, counted.T, strict=True)
    ]
    evidence = torch.stack(
        [_beyond_chance(links) for links in (by_target if copies > 1 else [torch.cat(by_target, 1)])]
    )
    return (floor + (1 - floor) * evidence / (evidence + HALFWAY)).repeat_interleave(copies // len(evidence), 0)


def tail_matters(schema: Schema, rows: Batch, x: Tensor) -> bool:
    """Tells whether some label goes with the far values of a column `x` [N], in units of its quartile range."""
    counted = rows.observed & (rows.weights > 0) & (x.abs() > FLAT)[:, None]
    for target, labels, own in zip(schema.targets, rows.labels.T, counted.T, strict=True):
        if (size := int(own.sum())) > 2:
            explained = float(_links(x[own, None], target.label_matrix(labels[own].double().numpy())).max()) / size
            if explained > STRONG and (size - 2) * explained > SURE * (1 - explained):
                return True
    return False


def _links(x: Tensor, labels: np.ndarray) -> Tensor:
    """Returns rows times squared correlation [columns, outputs], which without a link is chi-squared(1)."""
    units = [
        torch.nn.functional.normalize(values - values.mean(0), dim=0, eps=1e-6)
        for values in (x, torch.tensor(labels).float())
    ]
    return len(x) * (units[0].T @ units[1]).square()


def _beyond_chance(links: Tensor) -> Tensor:
    """Returns how far their mean is above 1 by more than two of its deviations."""
    return (links.mean(1) - 1 - 2 * (2 / links.shape[1]) ** 0.5).clamp_min(0)
