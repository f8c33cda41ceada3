"""Computes the Fisher information's diagonal on a user's loaders, a row at a time, since any backbone allows that."""

from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from polytask.core.devices import device_of, in_evaluation
from polytask.loaders.batches import Labels, Part, labels_in, take_rows
from polytask.loaders.losses import loss_sum, matched
from polytask.loaders.network import BackboneNetwork


def fisher_diagonal(
    network: BackboneNetwork, parts: Iterable[Part], most_rows: int, random: torch.Generator | None
) -> dict[str, Tensor]:
    """Averages the squared gradients of up to `most_rows` labelled rows. With `random`, labels are drawn from the model.

    A row's loss is its sum over a task's positions, divided by the root of their number. With drawn labels, that gives
    the curvature of their mean.
    """
    trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    sums, rows = {name: torch.zeros_like(weight) for name, weight in trained.items()}, 0
    with in_evaluation(network), torch.backends.cudnn.flags(enabled=False):  # whose RNNs have no backward pass then
        for loss in islice(_row_losses(network, parts, random), most_rows):
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
            torch._foreach_addcmul_(list(sums.values()), gradients, gradients)
            rows += 1
    return {name: total.cpu() / max(rows, 1) for name, total in sums.items()}


def _row_losses(network: BackboneNetwork, parts: Iterable[Part], random: torch.Generator | None) -> Iterator[Tensor]:
    device = device_of(network)
    for part in (part.to(device) for part in parts):
        labels = labels_in(part, network.tasks, network.schema, device)
        count = max((len(own.observed) for own in labels.values()), default=0)
        for row in (slice(index, index + 1) for index in range(count)):
            of_row = {
                task: Labels(take_rows(own.values, row, count), own.observed[row])
                for task, own in labels.items()
                if own.observed[row].any()
            }
            losses = []
            for task, outputs in network(take_rows(part.x, row, count), list(of_row)).items():
                stated = network.tasks[task]
                outputs, own = matched(stated, outputs, of_row[task], 1)
                if random:
                    drawn = stated.task.sample_labels(outputs.detach().flatten(1).cpu(), random)
                    own = own._replace(values=(drawn * stated.scale + stated.mean).view(own.observed.shape).to(device))
                losses.append(loss_sum(stated, outputs, own, 1) / own.observed.sum().sqrt())
            if losses:
                yield torch.stack(losses).sum()
