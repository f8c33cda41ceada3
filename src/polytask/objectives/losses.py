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
            is_packed = target.shares_loss and not target.label_shape
            alike.setdefault((target.kind, target.width) if is_packed else index, []).append(index)
        self.firsts = [indices[0] for indices in alike.values()]
        self.examples = [schema.targets[index] for index in self.firsts]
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
            losses = self._losses(outputs, labels, batch).index_select(0, self.target_order)
        else:
            losses = self._losses(outputs, labels, batch)
        return losses * (batch.weights * batch.observed).T

    def _losses(self, outputs: Tensor, packed: Tensor, batch: Batch) -> Tensor:
        if len(self.examples) == 1:
            return self._loss(self.firsts[0], outputs, packed, batch)
        parts = zip(self.firsts, outputs.split(self.output_sizes), packed.split(self.label_sizes), strict=True)
        return torch.cat([self._loss(target, raw, labels, batch) for target, raw, labels in parts])

    def _loss(self, target: int, outputs: Tensor, packed: Tensor, batch: Batch) -> Tensor:
        labels = batch.shaped_labels[target][None] if target in batch.shaped_labels else packed
        return self.schema.targets[target].loss(outputs.unflatten(0, (len(labels), -1)), labels)
