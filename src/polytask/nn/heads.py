"""Maps each task's representation to its logits or its value."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from polytask.core.batch import Batch, Inputs
from polytask.nn.bias import BiasTerm
from polytask.nn.exposure import as_rates
from polytask.nn.layers import BatchedLinear, BatchedMLP
from polytask.nn.members import own_outputs
from polytask.nn.ownership import per_task
from polytask.schema import Schema


class Heads(nn.Module):
    """Has a tower and an output layer per task, and maps [T or 1, H, B] to [O, B].

    With a task column, each row gets the outputs of its own group's tasks.
    """

    def __init__(self, schema: Schema, width: int, tower: Sequence[int], members: int = 1) -> None:
        super().__init__()
        self.schema, self.members = schema, members
        self.has_links = any(target.defines("link") for target in schema.targets)
        self.towers = per_task(BatchedMLP(len(schema.tasks), width, tower))
        self.outputs = nn.ModuleList()
        self.runs: list[int] = []  # neighbouring tasks of one width share a batched layer
        for outputs, run in groupby(enumerate(schema.tasks), lambda numbered: numbered[1].width):
            tasks = [index for index, _ in run]
            self.outputs.append(per_task(BatchedLinear(len(tasks), self.towers.width, members * outputs), tasks))
            self.runs.append(len(tasks))
        self.bias_term = BiasTerm(schema, self.outputs) if BiasTerm.INPUT in schema.inputs else None

    def forward(self, x: Tensor, group: Tensor, inputs: Inputs | None = None) -> Tensor:
        """Returns the outputs. It reads `inputs` only for the columns of `data.bias`."""
        x = self.towers(x).expand(sum(self.runs), -1, -1)
        parts = [x] if len(self.runs) == 1 else x.split(self.runs)
        outputs = [layer(part) for layer, part in zip(self.outputs, parts, strict=True)]
        if self.bias_term is not None and inputs is not None:
            outputs = self.bias_term(outputs, inputs)
        outputs = [self._of_group(y, group) for y in outputs]
        raw = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return self._linked(raw) if self.has_links else raw

    def _linked(self, raw: Tensor) -> Tensor:
        targets = self.schema.targets
        parts = raw.split([target.width for target in targets])
        return torch.cat([target.link(part) for target, part in zip(targets, parts, strict=True)])

    def _of_group(self, y: Tensor, group: Tensor) -> Tensor:
        y = own_outputs(y, self.members)
        if self.schema.groups:
            y = y.unflatten(0, (-1, self.schema.group_count))
            y = y.gather(1, group.expand(y.shape[0], 1, y.shape[2], -1))
        return y.flatten(0, -2)

    @torch.no_grad()
    def start_at_base_rates(self, rows: Batch) -> None:
        """Starts from the constant that suits the labels best, so that a model stopped early is still calibrated."""
        if self.bias_term is not None:
            self.bias_term.prepare(rows.inputs)
        rows = as_rates(self.schema, rows)
        biases = [
            of_target
            for layer, tasks in zip(self.outputs, self.runs, strict=True)
            for of_target in layer.get_parameter("bias").chunk(tasks // self.schema.group_count)
        ]
        for index, (target, bias) in enumerate(zip(self.schema.targets, biases, strict=True)):
            observed = rows.observed[:, index]
            labels = rows.shaped(index) if target.label_shape else rows.labels[:, index]
            labels, weights = labels[observed].double(), rows.weights[observed, index].double()
            bias = bias.view(-1, target.width)
            bias[:] = target.initial_bias(bias, labels, weights)
