"""Applies `trainer.limit_val_batches` to the rows, since to Lightning a validation is one batch."""

import math
from dataclasses import replace

import torch

from polytask.core.seeds import generator
from polytask.rows.dataset import Split
from polytask.training.stage import Stage


def limited(stage: Stage, val: Split, limit: float | None, batch_size: int) -> tuple[Stage, Split | None]:
    """Returns the stage, and the rows that validate it: a share of `val`, or a number of batches of it.

    They are drawn at random, since a file may be sorted, and are the same for every epoch and seed.
    """
    if limit is None:
        return stage, val
    is_share = isinstance(limit, float) and limit <= 1
    size = math.ceil(limit * (len(val) if is_share else batch_size))
    if size >= len(val):
        return stage, val
    if size == 0:
        return stage, None
    rows = torch.randperm(len(val), generator=generator("validation"))[:size].sort().values
    if predict_all := stage.infer:
        stage = replace(stage, infer=lambda network: predict_all(network)[rows.numpy()])
    return stage, val.take(rows)
