"""Ways to combine the tasks' gradients on the shared parameters (`gradients=`), all from TorchJD.

A method maps a Jacobian [tasks, parameters] to one gradient. `sum` needs no Jacobian, and is None.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, distributed, nn

from polytask.core.errors import PolytaskError, first_line
from polytask.core.registry import Registry
from polytask.core.settings import Count, Positive, Strength

Aggregator = Callable[[Tensor], Tensor]

GRADIENTS: Registry[Aggregator | None] = Registry("gradients", __name__)
"""The options of `gradients=`: functions that return a map from `[tasks, parameters]` to `[parameters]`."""


def jacobian(losses: Sequence[Tensor], parameters: Sequence[nn.Parameter], world_size: int = 1) -> Tensor:
    """Each loss's gradient as a row, averaged over the ranks as DDP would. The graph is kept."""
    rows = (torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True) for loss in losses)
    matrix = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    if world_size > 1:
        distributed.all_reduce(matrix)
        matrix /= world_size
    return matrix


def correction(
    aggregate: Aggregator, terms: Sequence[Tensor], shared: Sequence[nn.Parameter], world_size: int = 1
) -> Tensor:
    """A zero which, added to the sum of `terms`, turns its gradient on `shared` into the aggregated one.

    The loss stays an ordinary scalar, so clipping, accumulation and DDP need not know.
    """
    return correction_of_rows(aggregate, jacobian(terms, shared, world_size), shared)


def correction_of_rows(aggregate: Aggregator, matrix: Tensor, shared: Sequence[nn.Parameter]) -> Tensor:
    """The same from the terms' Jacobian, whose rows may stem from earlier batches."""
    with torch.autocast(matrix.device.type, enabled=False):
        usable = matrix[matrix.any(1)] if matrix.isfinite().all() else matrix[:0]
        change = aggregate(usable) - matrix.sum(0) if len(usable) > 1 else torch.zeros_like(matrix[0])
        linear = torch.cat([parameter.flatten() for parameter in shared]) @ change
    return linear - linear.detach()


def _torchjd(name: str, extra: str = "gradients", **settings: Any) -> Aggregator:
    try:
        aggregator: Aggregator = getattr(importlib.import_module("torchjd.aggregation"), name)(**settings)
    except (ImportError, AttributeError) as error:
        raise PolytaskError(
            f'{name} needs the {extra} extra ({first_line(error)}). In a checkout: pip install ".[{extra}]"'
        ) from None
    return aggregator


@GRADIENTS.register("sum")
def plain_sum() -> None:
    """The gradient of the total loss, in one backward pass."""


@GRADIENTS.register("pcgrad")
def pcgrad() -> Aggregator:
    """Yu et al. 2020: project each gradient off those that it conflicts with, then sum."""
    return _torchjd("PCGrad")


@GRADIENTS.register("mgda")
def mgda(*, max_iters: Count = 100) -> Aggregator:
    """Sener and Koltun 2018: the shortest vector in the gradients' convex hull."""
    return _torchjd("MGDA", max_iters=max_iters)


@GRADIENTS.register("upgrad")
def upgrad() -> Aggregator:
    """Quinton and Rey 2024: the mean of the gradients' projections onto their dual cone. Its solver is GPL."""
    return _torchjd("UPGrad", extra="upgrad")


@GRADIENTS.register("cagrad")
def cagrad(*, c: Strength = 0.4) -> Aggregator:
    """Liu et al. 2021: the best worst-case descent within `c` times the mean gradient's length of that mean."""
    return _torchjd("CAGrad", c=c)


@GRADIENTS.register("imtl")
def imtl() -> Aggregator:
    """Liu et al. 2021 (IMTL-G): equal projections onto every task's unit gradient."""
    return _torchjd("IMTLG")


@GRADIENTS.register("aligned")
def aligned() -> Aggregator:
    """Senushkin et al. 2023: the mean gradient after making the Jacobian's singular values equal."""
    return _torchjd("AlignedMTL")


@GRADIENTS.register("graddrop")
def graddrop() -> Aggregator:
    """Chen et al. 2020: for each parameter keep one sign, drawn by how much the tasks agree."""
    return _torchjd("GradDrop")


@GRADIENTS.register("nash")
def nash(*, max_norm: Positive = 1.0) -> Aggregator:
    """Navon et al. 2022: the Nash bargaining solution. Its solver is built for a number of tasks."""
    solver = cache(lambda tasks: _torchjd("NashMTL", n_tasks=tasks, max_norm=max_norm))
    solver(2)

    def afresh(matrix: Tensor) -> Tensor:
        """It would start from its last solution, which may be that of other tasks."""
        cast(Any, solver(len(matrix))).reset()
        return solver(len(matrix))(matrix)

    return afresh


@GRADIENTS.register("config")
def conflict_free() -> Aggregator:
    """Liu, Chu and Thuerey 2025 (ConFIG): the direction at the same angle to every gradient."""
    return _torchjd("ConFIG")


@GRADIENTS.register("fairgrad")
def fairgrad(*, alpha: Positive = 2.0) -> Aggregator:
    """Ban and Ji 2024: alpha-fair shares of the descent."""
    return _torchjd("FairGrad", alpha=alpha)
