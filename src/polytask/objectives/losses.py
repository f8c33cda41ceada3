"""Computes each label cell's loss, as its task's kind defines it."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.core.bounds import LEAST_NOISE, surprise
from polytask.core.errors import PolytaskError
from polytask.nn.exposure import with_exposure
from polytask.nn.funnels import joint_logit
from polytask.schema import Schema
from polytask.tasks.base import Task

FIRST_NOISE = 0.5
NOISE_PACE = 10  # so that it keeps up with the falling errors


class CellLosses(nn.Module):
    """Maps outputs [O, B] and a batch to weighted losses [S, B], which are 0 where nothing is observed.

    With `entire_space`, a funnel step's loss is that of the product along its chain.
    """

    output_order: Tensor
    label_order: Tensor
    target_order: Tensor
    funnel_ends: Tensor
    stand_ins: Tensor | None  # [S], in place of missing labels, if some task's loss is not finite at 0

    def __init__(self, schema: Schema, entire_space: bool = False, learns_noise: bool = False) -> None:
        super().__init__()
        self.schema = schema
        has_bounds = any(target.has_bounds for target in schema.targets)
        self.bounds = BoundLosses(schema).requires_grad_(learns_noise) if has_bounds else None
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
        by_example = zip(alike.values(), map(_stand_in, self.examples), strict=True)
        stand_ins = {index: label for indices, label in by_example for index in indices}
        in_order = torch.tensor([stand_ins[index] for index in range(len(order))])
        self.register_buffer("stand_ins", in_order if any(stand_ins.values()) else None, persistent=False)

    def forward(self, outputs: Tensor, batch: Batch) -> Tensor:
        outputs = with_exposure(self.schema, outputs.to(batch.labels.dtype), batch.inputs)
        labels = batch.labels if self.stand_ins is None else batch.labels.where(batch.observed, self.stand_ins)
        labels = labels.T.contiguous()
        if self.funnels:
            joint = [joint_logit(torch.stack([outputs[step] for step in steps])) for steps in self.funnels]
            outputs = outputs.index_copy(0, self.funnel_ends, torch.stack(joint))
        if self.reorders:
            in_order = outputs.index_select(0, self.output_order), labels.index_select(0, self.label_order)
            losses = self._losses(*in_order, batch).index_select(0, self.target_order)
        else:
            losses = self._losses(outputs, labels, batch)
        if self.bounds is not None and batch.qualifiers is not None:
            losses = self.bounds(losses, outputs, batch)
        return losses * (batch.weights * batch.observed).T

    def _losses(self, outputs: Tensor, packed: Tensor, batch: Batch) -> Tensor:
        if len(self.examples) == 1:
            return self._loss(self.firsts[0], outputs, packed, batch)
        parts = zip(self.firsts, outputs.split(self.output_sizes), packed.split(self.label_sizes), strict=True)
        return torch.cat([self._loss(target, raw, labels, batch) for target, raw, labels in parts])

    def _loss(self, target: int, outputs: Tensor, packed: Tensor, batch: Batch) -> Tensor:
        labels = batch.shaped(target)[None] if self.schema.targets[target].label_shape else packed
        return self.schema.targets[target].loss(outputs.unflatten(0, (len(labels), -1)), labels)


class BoundLosses(nn.Module):
    """Gives the targets that have bounds their likelihood, scaled so that an exact label keeps its squared error.

    Each task's noise is learned beside the network, through a zero that has the likelihood's gradient.
    """

    targets: Tensor
    outputs: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        targets = [at for at, target in enumerate(schema.targets) if target.has_bounds]
        self.register_buffer("targets", torch.tensor(targets), persistent=False)
        self.register_buffer("outputs", torch.tensor([schema.offsets[at] for at in targets]), persistent=False)
        self.log_noise = nn.Parameter(torch.zeros(len(targets), schema.group_count + 1))

    def forward(self, losses: Tensor, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.qualifiers is not None
        labels, sides = (cells.T.index_select(0, self.targets) for cells in (batch.labels, batch.qualifiers))
        predicted = outputs.index_select(0, self.outputs)
        noise = LEAST_NOISE + FIRST_NOISE * (NOISE_PACE * self.log_noise).exp().index_select(1, batch.inputs.group)
        own = 2 * noise.detach().square() * surprise(predicted, labels, sides, noise.detach())
        for_noise = (surprise(predicted.detach(), labels, sides, noise) + (sides == 0) * noise.log()) / NOISE_PACE**2
        return losses.index_copy(0, self.targets, own + (for_noise - for_noise.detach()))


def _stand_in(task: Task) -> float:
    """Tries a task's loss, and returns a scaled label at which it is finite. No mask can undo an infinite loss."""
    rows = 3
    labels = torch.zeros(1, rows, *task.label_shape, dtype=task.label_dtype if task.label_shape else None)
    with torch.random.fork_rng(devices=[]):
        losses = task.loss(torch.zeros(1, task.width, rows), labels)
    if losses.shape != (1, rows):
        raise PolytaskError(
            f"{type(task).__name__}.loss must return a loss for each task and row, [1, {rows}] for outputs "
            f"[1, {task.width}, {rows}], and returned {list(losses.shape)}. Take outputs[:, 0], and no mean over rows."
        )
    if task.label_shape or task.has_classes or losses.isfinite().all():
        return 0.0
    return float(task.example[0] - task.mean) / task.scale
