"""Computes the Fisher information's diagonal: the mean squared gradient of a row's log-likelihood."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from polytask.core.batch import Batch, Inputs
from polytask.core.devices import device_of
from polytask.nn.exposure import with_exposure
from polytask.objectives.losses import CellLosses
from polytask.schema import Schema

CHUNK_NUMBERS = 8_000_000  # of per-row gradients held at once


def fisher_diagonal(schema: Schema, module: nn.Module, rows: Batch, chunk: int | None = None) -> dict[str, Tensor]:
    """Returns the diagonal by parameter name. It is worked out on the module's device, and returned on the CPU.

    A row's log-likelihood is minus the unweighted sum of its observed cells' losses. So a regression task counts as
    a Gaussian of variance 1/2, and for every kind of task the Fisher of sampled labels is the curvature
    (Gauss-Newton) of the loss that it was trained with.
    """
    device = device_of(module)
    losses, rows = CellLosses(schema).to(device), rows.to(device)
    parameters = {name: weight.detach() for name, weight in module.named_parameters()}

    def row_loss(
        values: Mapping[str, Tensor], inputs: Inputs, labels: Tensor, observed: Tensor, qualifiers: Tensor | None
    ) -> Tensor:
        cells = Batch(inputs, labels, observed, torch.ones_like(labels), qualifiers=qualifiers)
        row = cells.with_labels_mapped(inputs.map(lambda part: part[None]), lambda part: part[None])
        return losses(functional_call(module, dict(values), (row.inputs,)), row).sum()

    module.eval()
    chunk = chunk or min(max(CHUNK_NUMBERS // sum(weight.numel() for weight in parameters.values()), 1), 1024)
    sums = {name: torch.zeros_like(weight) for name, weight in parameters.items()}
    for start in range(0, len(rows), chunk):
        part = rows.take(slice(start, start + chunk))
        gradients = vmap(grad(row_loss), (None, 0, 0, 0, None if rows.qualifiers is None else 0))(
            parameters, part.inputs, part.labels, part.observed, part.qualifiers
        )
        for name, gradient in gradients.items():
            sums[name] += gradient.square().sum(0)
    return {name: total.cpu() / max(len(rows), 1) for name, total in sums.items()}


@torch.no_grad()
def with_sampled_labels(schema: Schema, module: nn.Module, rows: Batch, random: torch.Generator) -> Batch:
    """Returns the same rows, labelled by draws from the model's own predictions."""
    module.eval()
    inputs = rows.inputs.to(device_of(module))
    outputs = torch.cat([module(inputs.take(slice(at, at + 1024))) for at in range(0, len(rows), 1024)], 1).cpu()
    parts = with_exposure(schema, outputs, rows.inputs).split([target.width for target in schema.targets])
    labels = [target.sample_labels(part, random) for target, part in zip(schema.targets, parts, strict=True)]
    return replace(rows, labels=torch.stack(labels, 1), qualifiers=None)
