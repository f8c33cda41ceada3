"""Lets a model label the rows that have no label."""

from dataclasses import replace

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.errors import PolytaskError, listing, warn
from polytask.rows.dataset import Dataset
from polytask.trained.model import Model, class_chances


def open_cells(data: Dataset, strategy: str) -> Tensor:
    """Marks the missing labels [N, S] of tasks with classes, but not under `where` or `given`, which leave gaps."""
    pairs = zip(data.schema.targets, data.conditional, strict=True)
    suited = [bool(target.classes) and not is_conditional for target, is_conditional in pairs]
    if not (cells := ~data.train.rows.observed & torch.tensor(suited)).any():
        raise PolytaskError(
            f"strategy={strategy} needs rows that lack the label of a task with classes, and without `where` or `given`. "
            "Leave such labels empty, or set data.unlabelled_path."
        )
    if others := [repr(target.name) for target, suits in zip(data.schema.targets, suited, strict=True) if not suits]:
        warn(
            f"No rows are labelled for {listing(others, 5)}: only for tasks with classes, and without `where` or `given`."
        )
    return cells


def pseudo_labelled(rows: Batch, cells: Tensor, teacher: Model, amount: float) -> Batch:
    """Fills the open `cells` that the teacher is surest of: for each class, up to `amount` times its labelled rows.

    A quota per class keeps the common class from taking over.
    """
    labels, observed = rows.labels.clone(), rows.observed.clone()
    for target, chances in class_chances(teacher, rows.inputs).items():
        confidence, guess = chances.max(1)
        for label, known in enumerate(rows.labels[rows.observed[:, target], target].long().bincount().tolist()):
            candidates = (cells[:, target] & (guess == label)).nonzero().flatten()
            chosen = candidates[confidence[candidates].argsort(descending=True, stable=True)[: round(amount * known)]]
            labels[chosen, target], observed[chosen, target] = label, True
    return replace(rows, labels=labels, observed=observed)


def newly_labelled(before: Batch, *after: Batch) -> int:
    return int(torch.stack([rows.observed & ~before.observed for rows in after]).any(0).any(1).sum())
