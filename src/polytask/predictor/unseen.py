"""Predicts for values of the task column that training never saw, under `unseen_tasks=True`."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.schema import Schema

MOST_AVERAGED = 32  # of more tasks, evenly spaced ones


class MeanForUnseen(nn.Module):
    """Gives a row of an unseen task the mean of what the known tasks would predict for it."""

    takes_unseen_tasks = True

    def __init__(self, schema: Schema, inner: nn.Module) -> None:
        super().__init__()
        self.schema, self.inner = schema, inner

    def forward(self, inputs: Inputs) -> Tensor:
        known, targets = self.schema.group_count, self.schema.targets
        is_unseen = inputs.group == known
        outputs = self.inner(inputs.replace(group=inputs.group.masked_fill(is_unseen, 0))).double()
        if is_unseen.any():
            rows = inputs.take(is_unseen.nonzero().flatten())
            groups = range(0, known, -(-known // MOST_AVERAGED))
            by_task = torch.stack([self._as_task(rows, torch.full_like(rows.group, at)) for at in groups])
            shares = by_task.new_full((len(groups), 1, 1), 1 / len(groups))
            parts = zip(targets, by_task.split([target.width for target in targets], 1), strict=True)
            mean = torch.cat([target.combine(part, shares, "mean") for target, part in parts])
            slopes, shifts = mean.new_tensor(self.schema.rescaling[:, :, -1:]) if self.schema.scales else (1, 0)
            outputs[:, is_unseen] = (mean - shifts) / slopes
        return outputs

    def _as_task(self, rows: Inputs, group: Tensor) -> Tensor:
        return self.schema.on_targets_scales(self.inner(rows.replace(group=group)).double(), group)
