"""Treats exposure as an offset: a module gives a count's log rate, and its caller adds the log of the exposure."""

from dataclasses import replace

import torch
from torch import Tensor

from polytask.core.batch import Batch, Inputs
from polytask.schema import Schema

LEAST_EXPOSURE = 1e-30  # stands for none, which has no log


def exposure_of(schema: Schema, inputs: Inputs, target: int) -> Tensor | None:
    """Returns each row's exposure [B], or None if the target has none. An empty cell is one unit."""
    if target not in schema.exposures:
        return None
    exposure = inputs["exposure"][:, schema.exposures[target]]
    return exposure.masked_fill(exposure.isnan(), 1).clamp_min(LEAST_EXPOSURE)


def with_exposure(schema: Schema, outputs: Tensor, inputs: Inputs) -> Tensor:
    """Shifts a module's outputs [O, B] from one unit of exposure to each row's own."""
    if not schema.exposures:
        return outputs
    parts = list(outputs.split([target.width for target in schema.targets]))
    for target, part in enumerate(parts):
        if (exposure := exposure_of(schema, inputs, target)) is not None:
            parts[target] = part + exposure.to(part).log()
    return torch.cat(parts)


def as_rates(schema: Schema, rows: Batch) -> Batch:
    """Divides counts by their exposure and weights them by it. That gives the Poisson loss with an offset."""
    if not schema.exposures:
        return rows
    exposures = torch.ones_like(rows.labels)
    for target in schema.exposures:
        exposures[:, target] = exposure_of(schema, rows.inputs, target)  # type: ignore[assignment]
    return replace(rows, labels=rows.labels / exposures, weights=rows.weights * exposures)
