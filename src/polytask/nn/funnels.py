"""In a funnel each step is predicted given the one before, and reaching a step is the product along its chain."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from polytask.core.batch import Batch
from polytask.schema import Schema


def over_entire_space(schema: Schema, rows: Batch) -> Batch:
    """Labels each step on all rows. A row that stopped earlier gets 0."""
    stopped = rows.observed & (rows.labels == 0)
    earlier = torch.stack([stopped[:, list(chain[:-1])].any(1) for chain in schema.chains], 1)
    return replace(rows, observed=rows.observed | earlier)


def joint_logit(steps: Tensor) -> Tensor:
    """Returns the logit of the product of sigmoid(steps) [n, B], which is finite for any finite logits.

    The chance of not getting through is summed over the step that a row stops at, so nothing is subtracted from 1.
    """
    passes = logsigmoid(steps)
    through = passes.cumsum(0)
    return through[-1] - (through - passes + logsigmoid(-steps)).logsumexp(0)
