"""Computes each label cell's loss, as its task's kind defines it."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.nn.exposure import with_exposure
from polytask.nn.funnels import joint_logit
from polytask.schema import Schema


class CellLosses(nn.Module):
    """Maps outputs [O, B] and a batch to weighted losses [S, B], which are 0 where nothing is observed.

    With `entire_space`, a funnel step's loss is that of the product along its chain.
    """

    output_order: Tensor
    label_order: Tensor
    target_order: Tensor
    funnel_ends: Tensor

    def __init__(self, schema: Schema, entire_space: bool = False) -> None:
        super().__init__()
        self.schema = schema
        chains = [chain for chain in schema.chains if entire_space and len(chain) > 1]
        self.funnels = [[schema.offsets[step] for step in chain] for chain in chains]
        # Targets whose loss is the same function are put side by side, and get it in one call.
        alike: dict[object, list[int]] = {}
        for index, target in enumerate(schema.targets):
            alike.setdefault((target.kind, target.width) if target.shares_loss else index, []).append(index)
        self.examples = [schema.targets[indices[0]] for indices in alike.values()]
        self.label_sizes = [len(indices) for indices in alike.values()]
        self.output_sizes = [size * task.width for size, task in zip(self.label_sizes, self.examples, strict=True)]
        order = [index for indices in alike.values() for index in indices]
        self.reorders = order != sorted(order)
        for name, indices in {
            "output_order": [at for index in order for at in range(*schema.offsets[index : index + 2])],
            "label_order": order,
            "target_order": sorted(range(len(order)), key=order.__getitem__),
            "funnel_ends": [steps[-1] for steps in self.funnels],
        }.items():
            self.register_buffer(name, torch.tensor(indices), persistent=False)

    def forward(self, outputs: Tensor, batch: Batch) -> Tensor:
        outputs = with_exposure(self.schema, outputs.to(batch.labels.dtype), batch.inputs)
        labels = batch.labels.T.contiguous()
        if self.funnels:
            joint = [joint_logit(torch.stack([outputs[step] for step in steps])) for steps in self.funnels]
            outputs = outputs.index_copy(0, self.funnel_ends, torch.stack(joint))
        if self.reorders:
            outputs = outputs.index_select(0, self.output_order)
            labels = labels.index_select(0, self.label_order)
            losses = self._losses(outputs, labels).index_select(0, self.target_order)
        else:
            losses = self._losses(outputs, labels)
        return losses * (batch.weights * batch.observed).T

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if len(self.examples) == 1:
            return self.examples[0].loss(outputs.unflatten(0, (len(labels), -1)), labels)
        parts = zip(self.examples, outputs.split(self.output_sizes), labels.split(self.label_sizes), strict=True)
        return torch.cat([task.loss(raw.unflatten(0, (len(own), -1)), own) for task, raw, own in parts])
